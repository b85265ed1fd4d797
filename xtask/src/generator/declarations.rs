//! Sorts bindgen's items by kind, under the names that C programs use.

use anyhow::{Result, bail};
use quote::ToTokens;
use syn::{ForeignItem, Item};

/// Everything that the headers declare, in their order.
#[derive(Default)]
pub struct Declarations {
    pub constants: Vec<syn::ItemConst>,
    pub enums: Vec<Enum>,
    pub aliases: Vec<syn::ItemType>,
    pub records: Vec<Record>,
    pub functions: Vec<syn::Signature>,
}

pub struct Enum {
    pub name: String,
    pub values: Vec<(String, u32)>,
}

pub struct Record {
    pub name: String,
    pub shape: Shape,
    pub fields: Vec<syn::Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Struct,
    Union,
    /// What a handle points at.
    Opaque,
}

impl Declarations {
    pub fn collect(file: syn::File) -> Result<Self> {
        let mut all = Self::default();
        for item in file.items {
            match item {
                Item::Const(constant) => all.add_constant(constant)?,
                Item::Type(alias) if !repeats_a_tag(&alias) => all.aliases.push(alias),
                Item::Struct(item) => all.add_record(&item.ident, Shape::Struct, item.fields),
                Item::Union(item) => all.add_record(&item.ident, Shape::Union, item.fields.into()),
                Item::ForeignMod(block) => {
                    for item in block.items {
                        let ForeignItem::Fn(function) = item else {
                            bail!("unexpected item: {}", source(&item));
                        };
                        all.functions.push(function.sig);
                    }
                }
                Item::Type(_) | Item::Use(_) => {}
                other => bail!("unexpected item: {}", source(&other)),
            }
        }
        Ok(all)
    }

    /// bindgen gives an enumerator the type of its enum's tag, such as `_ze_result_t`.
    fn add_constant(&mut self, constant: syn::ItemConst) -> Result<()> {
        let ty = source(&constant.ty);
        let Some(owner) = ty.strip_prefix('_') else {
            self.constants.push(constant);
            return Ok(());
        };
        let name = constant.ident.to_string();
        // This one only makes a C compiler give the enum 32 bits.
        if name.ends_with("_FORCE_UINT32") {
            return Ok(());
        }
        let value = (name, source(&constant.expr).parse()?);
        match self.enums.last_mut() {
            Some(last) if last.name == owner => last.values.push(value),
            _ => self.enums.push(Enum {
                name: owner.to_owned(),
                values: vec![value],
            }),
        }
        Ok(())
    }

    fn add_record(&mut self, tag: &syn::Ident, shape: Shape, fields: syn::Fields) {
        let tag = tag.to_string();
        let fields: Vec<_> = fields.into_iter().collect();
        let (name, shape) = match fields.as_slice() {
            [only] if source(&only.ident) == "_unused" => (tag, Shape::Opaque),
            _ => (tag.trim_start_matches('_').to_owned(), shape),
        };
        self.records.push(Record {
            name,
            shape,
            fields,
        });
    }

    pub fn record(&self, name: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.name == name)
    }

    /// If `item` is an enum of flags, returns the integer type that holds those flags.
    pub fn flags_type(&self, item: &Enum) -> Option<String> {
        let plural = item.name.replace("_flag_", "_flags_");
        let declared = self.aliases.iter().any(|alias| alias.ident == plural);
        declared.then_some(plural)
    }
}

/// Whether this is `type _x = c_uint` or `type x = _x`, which only link a C tag to its typedef.
fn repeats_a_tag(alias: &syn::ItemType) -> bool {
    let name = alias.ident.to_string();
    name.starts_with('_') || source(&alias.ty) == format!("_{name}")
}

/// Prints syntax with short paths, and with tidy spacing where rustfmt won't reach it.
pub fn source(syntax: &impl ToTokens) -> String {
    [
        (":: core :: ffi :: ", ""),
        (":: core :: option :: ", ""),
        ("* const", "*const"),
        ("* mut", "*mut"),
        (" : ", ": "),
        (" ,", ","),
    ]
    .iter()
    .fold(syntax.to_token_stream().to_string(), |text, (from, to)| {
        text.replace(from, to)
    })
}
