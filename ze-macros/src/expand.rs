//! Writes the struct and its launchers.

use std::collections::HashMap;

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, Result};
use ze_spirv::{Kernel, Module};

use crate::input::Input;
use crate::{file, names, params};

/// Names that no launcher may have: the struct's own functions, and methods of the prelude's
/// traits, which would shadow a launcher or be shadowed by it.
const TAKEN: [&str; 7] = [
    "load",
    "spirv",
    "from_module",
    "module",
    "clone",
    "into",
    "try_into",
];

pub fn kernels(input: &Input) -> Result<TokenStream> {
    let Input {
        attributes,
        visibility,
        path,
        ..
    } = input;
    let (absolute_path, module) = file::read(path)?;
    let name = input
        .name
        .clone()
        .unwrap_or_else(|| Ident::new(&names::of_file(&path.value), path.span));

    let mut docs = vec![format!(
        "Typed launchers for the kernels of {}.",
        code(&path.value)
    )];
    let (mut kernel_names, mut launchers) = (Vec::new(), Vec::new());
    for (kernel, method) in module.kernels().iter().zip(methods(input, &module)?) {
        match launcher(kernel, &method, kernel_names.len()) {
            Ok(launcher) => {
                kernel_names.push(&kernel.name);
                launchers.push(launcher);
            }
            Err(why) => docs.push(why),
        }
    }
    let docs = format!("\n{}", docs.join("\n\n"));
    let variables = &path.variables;

    // `include_bytes!` and `env!` tell cargo what the expansion depends on.
    Ok(quote! {
        #(#attributes)*
        #[doc = #docs]
        #[derive(::core::clone::Clone, ::core::fmt::Debug)]
        #[allow(dead_code)]
        #visibility struct #name {
            module: ::ze_safe::Module,
            kernels: ::std::sync::Arc<[::ze_safe::Kernel]>,
        }

        #(const _: &::core::primitive::str = ::core::env!(#variables);)*

        #[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic)]
        impl #name {
            /// The embedded module. It is not trusted.
            pub fn spirv() -> ::ze_safe::Result<::ze_safe::Spirv> {
                ::ze_safe::Spirv::parse(::core::include_bytes!(#absolute_path))
            }

            /// Builds the embedded module, for a runtime in a worker.
            pub fn load(context: &::ze_safe::Context) -> ::ze_safe::Result<Self> {
                Self::from_module(context.module(&Self::spirv()?)?)
            }

            /// Takes a module that was built from [`Self::spirv`], with any settings.
            pub fn from_module(module: ::ze_safe::Module) -> ::ze_safe::Result<Self> {
                let kernels = ::std::sync::Arc::new([#(module.kernel(#kernel_names)?),*]);
                ::core::result::Result::Ok(Self { module, kernels })
            }

            /// The module that the kernels are in.
            pub fn module(&self) -> &::ze_safe::Module {
                &self.module
            }

            #(#launchers)*
        }
    })
}

/// The name of each kernel's launcher.
fn methods(input: &Input, module: &Module) -> Result<Vec<Ident>> {
    let mut taken = TAKEN.map(str::to_owned).to_vec();
    let mut chosen = HashMap::new();
    for (method, kernel) in &input.renames {
        let (method_name, kernel_name) = (method.unraw().to_string(), kernel.value());
        if module.kernel(&kernel_name).is_none() {
            let known: Vec<_> = module
                .kernels()
                .iter()
                .map(|kernel| kernel.name.as_str())
                .collect();
            let message = format!(
                "the module has no kernel `{kernel_name}`\nhelp: it has `{}`",
                known.join("`, `")
            );
            return Err(Error::new(kernel.span(), message));
        }
        if taken.contains(&method_name) {
            return Err(Error::new(
                method.span(),
                format!("the name `{method}` is taken"),
            ));
        }
        if chosen.insert(kernel_name, method).is_some() {
            return Err(Error::new(kernel.span(), "this kernel has a name already"));
        }
        taken.push(method_name);
    }

    let kernels = || module.kernels().iter().map(|kernel| &kernel.name);
    let others: Vec<_> = kernels()
        .filter(|&name| !chosen.contains_key(name))
        .collect();
    let mut others = names::distinct(&others, &taken).into_iter();
    let method = |kernel| match chosen.get(kernel) {
        Some(&method) => Some(method.clone()),
        None => others.next().map(|name| names::identifier(&name)),
    };
    Ok(kernels().filter_map(method).collect())
}

/// Returns a kernel's launcher, or a sentence for the docs that explains why it has none.
fn launcher(
    kernel: &Kernel,
    method: &Ident,
    index: usize,
) -> std::result::Result<TokenStream, String> {
    // Names are lower-cased, because Rust would read a parameter `N` as a pattern wherever a
    // constant `N` is in scope.
    let wanted = (0..)
        .zip(&kernel.params)
        .map(|(position, param)| match &param.name {
            Some(name) => name.to_lowercase(),
            None => format!("arg{position}"),
        });
    let names = names::distinct(&wanted.collect::<Vec<_>>(), &["on", "grid"]);

    let (mut declarations, mut args) = (Vec::new(), Vec::new());
    for (param, name) in kernel.params.iter().zip(names) {
        let name = names::identifier(&name);
        let params::Binding { ty, arg } = params::bind(param, &name).ok_or_else(|| {
            format!(
                "{} has no launcher: {} can't be passed.",
                code(&kernel.name),
                code(&param.to_string())
            )
        })?;
        declarations.push(quote!(#name: #ty));
        args.push(arg);
    }

    let docs = format!("Launches {}.", code(&kernel.to_string()));
    Ok(quote! {
        #[doc = #docs]
        #[inline]
        pub fn #method<On: ::ze_safe::typed::Target>(
            &self,
            on: On,
            grid: impl ::core::convert::Into<::ze_safe::Grid>,
            #(#declarations),*
        ) -> ::ze_safe::Result<On::Output> {
            on.launch(&self.kernels[#index], grid.into(), &[#(#args),*])
        }
    })
}

/// Formats text from the module as a Markdown code span. It is escaped, so that it can't end the
/// span and inject a doc test.
fn code(text: &str) -> String {
    format!("`{}`", text.escape_default().to_string().replace('`', "'"))
}
