//! Finds the `stype` that belongs in each struct.

use anyhow::{Result, bail};

/// Structs whose `stype` follows neither from their name nor from a comment in the headers.
const IRREGULAR: [(&str, &str); 1] = [(
    "ze_kernel_max_group_size_properties_ext_t",
    "ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES",
)];

/// Each `*_STRUCTURE_TYPE_*` enumerator, with the struct that its comment names.
pub struct StructureTypes(Vec<(String, String)>);

impl StructureTypes {
    /// Reads lines such as `ZE_STRUCTURE_TYPE_FENCE_DESC = 0x12, ///< ::ze_fence_desc_t`.
    pub fn parse(headers: &str) -> Self {
        let entries = headers.lines().filter_map(|line| {
            let (constant, rest) = line.trim_start().split_once(" = ")?;
            let (_, comment) = rest.split_once("///< ::")?;
            let record = comment.split([' ', '.', ',']).next()?;
            (constant.contains("_STRUCTURE_TYPE_")).then(|| (constant.into(), record.into()))
        });
        Self(entries.collect())
    }

    /// The enumerator for `record`, or `None` for a base struct, which has no `stype` of its own.
    pub fn of(&self, record: &str) -> Result<Option<&str>> {
        let regular = record.trim_end_matches("_t").to_uppercase();
        let regular = regular.replacen('_', "_STRUCTURE_TYPE_", 1);
        let by_name = self.0.iter().find(|(constant, _)| *constant == regular);
        let by_comment = self.0.iter().find(|(_, named)| named == record);
        if let Some((constant, _)) = by_name.or(by_comment) {
            Ok(Some(constant))
        } else if let Some((_, constant)) = IRREGULAR.iter().find(|(name, _)| *name == record) {
            Ok(Some(constant))
        } else if record.split('_').nth(1) == Some("base") {
            Ok(None)
        } else {
            bail!(
                "no structure type is known for `{record}`\n  help: add it to IRREGULAR in {}",
                file!()
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StructureTypes;

    #[test]
    fn struct_with_no_structure_type_fails_generation() {
        let types = StructureTypes::parse("  ZE_STRUCTURE_TYPE_ODD = 1, ///< ::ze_even_t");
        assert_eq!(
            types.of("ze_even_t").unwrap(),
            Some("ZE_STRUCTURE_TYPE_ODD")
        );
        let error = types.of("ze_new_desc_t").unwrap_err();
        assert!(error.to_string().contains("`ze_new_desc_t`"));
    }
}
