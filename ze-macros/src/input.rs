//! Parses the macro's input.

use std::env;

use proc_macro2::{Span, TokenStream};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Ident, LitStr, Macro, Result, Token, Visibility};

/// `[ATTRIBUTES VISIBILITY struct NAME =] PATH [, LAUNCHER = "KERNEL"]*`
pub struct Input {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Option<Ident>,
    pub path: Text,
    pub renames: Vec<(Ident, LitStr)>,
}

impl Parse for Input {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let mut name = None;
        if input.parse::<Option<Token![struct]>>()?.is_some() {
            name = Some(input.parse()?);
            input.parse::<Token![=]>()?;
        }
        let path = input.parse()?;
        let mut renames = Vec::new();
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            let launcher = input.parse()?;
            input.parse::<Token![=]>()?;
            renames.push((launcher, input.parse()?));
        }
        Ok(Self {
            attributes,
            visibility,
            name,
            path,
            renames,
        })
    }
}

/// A string literal, or a `concat!` or `env!` of string literals. The compiler doesn't expand those
/// for a procedural macro, so they are expanded here. Users need them to name a build script's
/// output.
pub struct Text {
    pub value: String,
    pub span: Span,
    /// The environment variables that were read.
    pub variables: Vec<String>,
}

impl Parse for Text {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        const EXPECTED: &str = "expected the path of a SPIR-V file\n\
            help: write `\"saxpy.spv\"`, `concat!(env!(\"OUT_DIR\"), \"/saxpy.spv\")` or \
            `pub struct Saxpy = \"saxpy.spv\"`";

        let span = input.span();
        if input.peek(LitStr) {
            let literal: LitStr = input.parse()?;
            return Ok(Self {
                value: literal.value(),
                span: literal.span(),
                variables: Vec::new(),
            });
        }
        let call: Macro = input.parse().map_err(|_| Error::new(span, EXPECTED))?;
        match call.path.segments.last() {
            Some(name) if name.ident == "concat" => {
                let parts =
                    call.parse_body_with(Punctuated::<Self, Token![,]>::parse_terminated)?;
                Ok(Self {
                    value: parts.iter().map(|part| part.value.as_str()).collect(),
                    span,
                    variables: parts.into_iter().flat_map(|part| part.variables).collect(),
                })
            }
            Some(name) if name.ident == "env" => {
                let name = call.parse_body_with(|body: ParseStream<'_>| {
                    let name: LitStr = body.parse()?;
                    body.parse::<TokenStream>().map(|_message| name.value())
                })?;
                let value = env::var(&name)
                    .map_err(|error| Error::new(span, format!("can't read `{name}`: {error}")))?;
                Ok(Self {
                    value,
                    span,
                    variables: vec![name],
                })
            }
            _ => Err(Error::new(span, EXPECTED)),
        }
    }
}
