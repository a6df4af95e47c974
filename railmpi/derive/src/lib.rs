//! The derive macro of the `railmpi` crate, which exports it.

#![forbid(unsafe_code)]

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, parse_macro_input, parse_quote};

/// Makes a struct an `Element`. Each of its fields must be one. Its padding is left out of messages.
#[proc_macro_derive(Element)]
pub fn derive_element(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, mut generics, data, .. } = parse_macro_input!(input);
    let Data::Struct(data) = data else {
        let reason = "only a struct can be an Element, since a message may hold any bit pattern";
        return syn::Error::new(ident.span(), reason).into_compile_error().into();
    };
    let (members, types): (Vec<_>, Vec<_>) = data.fields.members().zip(data.fields.iter().map(|it| &it.ty)).unzip();
    for ty in &types {
        generics.make_where_clause().predicates.push(parse_quote!(#ty: ::railmpi::Element));
    }
    generics.make_where_clause().predicates.push(parse_quote!(Self: Copy + Send + Sync + 'static));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        unsafe impl #parameters ::railmpi::Element for #ident #arguments #bounds {
            const SCALARS: u16 = 0 #(| <#types as ::railmpi::Element>::SCALARS)*;
            const DATA_BYTES: usize = 0 #(+ <#types as ::railmpi::Element>::DATA_BYTES)*;

            fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
                #(<#types as ::railmpi::Element>::data_runs(offset + ::core::mem::offset_of!(Self, #members), visit);)*
            }
        }
    }
    .into()
}
