//! C callbacks that call Fortran's, for generalized requests and data representations.

use std::mem::transmute;

use crate::c::{Handle, datatype::number};
use crate::{Pointer, predefined, read};

type Query = unsafe extern "C" fn(Pointer, Pointer, &mut i32);
type Free = unsafe extern "C" fn(Pointer, &mut i32);
type Cancel = unsafe extern "C" fn(Pointer, &mut i32, &mut i32);
type Extent = unsafe extern "C" fn(&mut u32, Pointer, &mut isize, &mut i32);
type Convert<Count> = unsafe extern "C" fn(Pointer, &mut u32, &mut Count, Pointer, &mut i64, &mut isize, &mut i32);

fn code_of(call: impl FnOnce(&mut i32)) -> i32 {
    let mut code = 0;
    call(&mut code);
    code
}

pub struct Request {
    query: Query,
    free: Free,
    cancel: Cancel,
    /// The program's own variable: programs count on seeing what the callbacks write there.
    state: Pointer,
}

/// The state of a generalized request, which [`free_fn`] ends.
pub unsafe fn request(query: Pointer, free: Pointer, cancel: Pointer, state: Pointer) -> Pointer {
    let (query, free) = (transmute::<Pointer, Query>(query), transmute::<Pointer, Free>(free));
    let cancel = transmute::<Pointer, Cancel>(cancel);
    Box::into_raw(Box::new(Request { query, free, cancel, state })).cast()
}

pub unsafe extern "C" fn query_fn(request: &Request, status: Pointer) -> i32 {
    code_of(|code| (request.query)(request.state, status, code))
}

pub unsafe extern "C" fn free_fn(request: Box<Request>) -> i32 {
    code_of(|code| (request.free)(request.state, code))
}

pub unsafe extern "C" fn cancel_fn(request: &Request, mut complete: i32) -> i32 {
    code_of(|code| (request.cancel)(request.state, &mut complete, code))
}

pub struct Representation {
    reader: Pointer,
    writer: Pointer,
    extent: Extent,
    state: isize,
}

/// The state of a data representation. Nothing ever removes one.
pub unsafe fn representation(reader: Pointer, writer: Pointer, extent: Pointer, state: Pointer) -> Pointer {
    let extent = transmute::<Pointer, Extent>(extent);
    Box::into_raw(Box::new(Representation { reader, writer, extent, state: read(state) })).cast()
}

/// `ours`, or C's `MPI_CONVERSION_FN_NULL` if the program has passed Fortran's.
pub fn unless_null(programs: Pointer, ours: Pointer) -> Pointer {
    if predefined::is_no_conversion(programs) { std::ptr::null_mut() } else { ours }
}

macro_rules! conversion {
    ($name:ident, $field:ident) => {
        pub unsafe extern "C" fn $name<Count>(
            user: Pointer,
            datatype: Handle,
            mut count: Count,
            file: Pointer,
            mut position: i64,
            known: &Representation,
        ) -> i32 {
            let convert = transmute::<Pointer, Convert<Count>>(known.$field);
            code_of(|code| {
                convert(user, &mut number(datatype), &mut count, file, &mut position, &mut { known.state }, code)
            })
        }
    };
}
conversion!(read_conversion_fn, reader);
conversion!(write_conversion_fn, writer);

pub unsafe extern "C" fn dtype_file_extent_fn(datatype: Handle, extent: Pointer, known: &Representation) -> i32 {
    code_of(|code| (known.extent)(&mut number(datatype), extent, &mut { known.state }, code))
}
