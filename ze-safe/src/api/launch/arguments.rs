//! Lists of arguments.

use super::Arg;
use crate::types::Result;

/// The arguments of a launch: a tuple of up to 24 values that convert to [`Arg`], or an array,
/// slice or `Vec` of `Arg`s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple such as `(2.0f32, &buffer)`, or `(&buffer,)` for one argument; buffers go by reference"
)]
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait Arguments<'a>: Visit<'a> {}

/// Calls a function for each argument in order. It is private, which seals [`Arguments`].
pub(crate) trait Visit<'a> {
    fn visit(self, visitor: impl FnMut(&Arg<'a>) -> Result<()>) -> Result<()>;
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty,)*) => {$(
        impl<'a, $($generics)*> Arguments<'a> for $list {}

        impl<'a, $($generics)*> Visit<'a> for $list {
            #[inline]
            fn visit(self, visitor: impl FnMut(&Arg<'a>) -> Result<()>) -> Result<()> {
                self.iter().try_for_each(visitor)
            }
        }
    )*};
}

lists! {
    [] &[Arg<'a>],
    [] &Vec<Arg<'a>>,
    [] Vec<Arg<'a>>,
    [const N: usize] &[Arg<'a>; N],
    [const N: usize] [Arg<'a>; N],
}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($name:ident)*) => {
        impl<'a, $($name: Into<Arg<'a>>),*> Arguments<'a> for ($($name,)*) {}

        impl<'a, $($name: Into<Arg<'a>>),*> Visit<'a> for ($($name,)*) {
            #[inline(always)]
            #[allow(non_snake_case, unused_mut, unused_variables, reason = "the variables are named after the type parameters, and `()` has no elements")]
            fn visit(self, mut visitor: impl FnMut(&Arg<'a>) -> Result<()>) -> Result<()> {
                let ($($name,)*) = self;
                $(visitor(&$name.into())?;)*
                Ok(())
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
