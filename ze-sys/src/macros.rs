//! The macros with which the generated code declares enums, defaults and functions.

/// Declares a C enum as an integer newtype, with its enumerators beside it.
macro_rules! c_enum {
    ($name:ident: $($constant:ident = $value:literal,)*) => {
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        $(pub const $constant: $name = $name($value);)*

        impl $name {
            const NAMES: &[(u32, &str)] = &[$(($value, stringify!($constant))),*];

            /// The C name of this value, if the headers have one. If it has several, this is the
            /// first.
            pub fn name(self) -> Option<&'static str> {
                crate::macros::name_of(Self::NAMES, self.0)
            }

            /// The value with this full C name.
            pub fn from_name(name: &str) -> Option<Self> {
                crate::macros::value_of(Self::NAMES, name).map(Self)
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{}({:#x})", stringify!($name), self.0),
                }
            }
        }
    };
}

pub(crate) fn name_of(names: &[(u32, &'static str)], value: u32) -> Option<&'static str> {
    names.iter().find(|it| it.0 == value).map(|it| it.1)
}

pub(crate) fn value_of(names: &[(u32, &str)], name: &str) -> Option<u32> {
    names.iter().find(|it| it.1 == name).map(|it| it.0)
}

/// Declares the type that a handle points at.
macro_rules! opaque {
    ($name:ident) => {
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name {
            _private: [u8; 0],
        }
    };
}

/// Implements `Default` as all zeros, except for the given fields.
macro_rules! zeroed_default {
    ($name:ident $(, $field:ident = $value:expr)* $(,)?) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: the C types hold only numbers, raw pointers and optional function
                // pointers, and zero is a valid value of each.
                Self { $($field: $value,)* ..unsafe { core::mem::zeroed() } }
            }
        }
    };
}

/// Implements what a union can't derive.
macro_rules! union_traits {
    ($name:ident) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: any bytes are a valid union.
                unsafe { core::mem::zeroed() }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// Declares a variant of `Function` and a method of `Api` for each C function.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        /// Identifies a function of the C API.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[repr(u16)]
        pub enum Function {
            $($name,)*
        }

        impl Function {
            /// Every function, in the order of [`index`](Self::index).
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) const NAMES: &[&str] = &[$(stringify!($name)),*];
        }

        impl Api {$(
            #[doc = concat!("Calls `", stringify!($name), "`.")]
            ///
            /// # Safety
            ///
            /// The call must meet the Level Zero specification's rules for this function.
            #[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> $output {
                type Signature = unsafe extern "C" fn($($type),*) -> $output;
                match self.entry(Function::$name) {
                    // SAFETY: whoever built the table promised that this entry has the signature
                    // in the headers, and the caller is responsible for the arguments.
                    Some(entry) => unsafe {
                        core::mem::transmute::<crate::api::Entry, Signature>(entry)($($argument),*)
                    },
                    None => crate::api::Output::UNSUPPORTED,
                }
            }
        )*}
    };
}
