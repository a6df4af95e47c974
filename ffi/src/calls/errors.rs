//! Making, setting and calling error handlers.

use railmpi_mpi::{Class, Result, bail};

use super::codes;
use crate::abi::{Abi, Bits};
use crate::handle::Object;
use crate::handler::{Errhandler, Holder, Subject, UserHandler, check_suits};
use crate::kind::pointers::{State, Word};

/// A handler may throw a C++ exception. Where we unwind, it passes through us; where we do not, it skips our frames, and
/// their references to the object and the handler are never given back.
#[cfg(panic = "abort")]
macro_rules! throwing {
    ($($argument:tt)*) => { extern "C" fn($($argument)*) };
}
#[cfg(not(panic = "abort"))]
macro_rules! throwing {
    ($($argument:tt)*) => { extern "C-unwind" fn($($argument)*) };
}

/// A handler whose function gets its subject as `handle` makes it.
pub(super) fn create_with<H: 'static>(
    holder: Holder,
    function: Word,
    handle: impl Fn(u32) -> H + Send + Sync + 'static,
) -> Result<Errhandler> {
    let Some(function) = function.function::<throwing!(*mut H, *mut i32, ...)>() else {
        bail!(Arg, "the function is a null pointer")
    };
    let call = Box::new(move |subject, mut code| {
        function(&mut handle(subject), &mut code, 0usize);
        code
    });
    Ok(Errhandler::User(Object::new(UserHandler { holder: Some(holder), call })))
}

pub fn create_handler<A: Abi>(holder: Holder, function: Word) -> Result<Errhandler> {
    match holder {
        Holder::File => create_with(holder, function, A::File::from_bits),
        _ => create_with(holder, function, A::Handle::from_bits),
    }
}

fn stateful<H: Bits>(holder: Holder, function: Word, destructor: Word, state: Word) -> Result<Errhandler> {
    let Some(function) = function.function::<throwing!(H, i32, usize)>() else {
        bail!(Arg, "the function is a null pointer")
    };
    let state = State::new(state, destructor);
    let call = Box::new(move |subject, code| {
        function(H::from_bits(subject), code, state.get());
        code
    });
    Ok(Errhandler::User(Object::new(UserHandler { holder: Some(holder), call })))
}

pub fn create_stateful<A: Abi>(holder: Holder, function: Word, destructor: Word, state: Word) -> Result<Errhandler> {
    (if holder == Holder::File { stateful::<A::File> } else { stateful::<A::Handle> })(
        holder, function, destructor, state,
    )
}

pub fn create_universal(function: Word) -> Result<Errhandler> {
    let Some(function) = function.function::<throwing!(i32)>() else { bail!(Arg, "the function is a null pointer") };
    let call = Box::new(move |_, code| {
        function(code);
        code
    });
    Ok(Errhandler::User(Object::new(UserHandler { holder: None, call })))
}

pub fn set_handler(subject: impl Into<Subject>, handler: Errhandler) -> Result<()> {
    if let Some((holder, slot)) = subject.into().slot() {
        check_suits(&handler, holder)?;
        *slot.lock() = Some(handler);
    }
    Ok(())
}

pub fn handler(subject: impl Into<Subject>) -> Result<Errhandler> {
    Ok(subject.into().handler())
}

pub fn call_handler<A: Abi>(subject: impl Into<Subject>, code: i32) -> Result<()> {
    let describe =
        || format!("the program has raised error {code}: {}", codes::string::<A>(code).unwrap_or_default().0);
    subject.into().notify::<A>(code, describe);
    Ok(())
}

/// The getters return predefined handlers too, so those may be freed like any other.
pub fn free_handler(handler: Errhandler) -> Result<()> {
    if let Errhandler::User(user) = handler { user.take_back(Class::Errhandler).map(drop) } else { Ok(()) }
}
