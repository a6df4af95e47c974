//! Making, setting and calling error handlers.

use railmpi_mpi::{Class, Result, bail};

use super::codes;
use crate::abi::{Abi, Bits};
use crate::handle::Object;
use crate::handler::{Errhandler, Holder, Subject, UserHandler, check_suits};
use crate::kind::pointers::Word;

fn caller<H: Bits>(function: Word) -> Result<Box<dyn Fn(u32, i32) -> i32 + Send + Sync>> {
    let Some(function) = function.function::<extern "C" fn(*mut H, *mut i32, ...)>() else {
        bail!(Arg, "the function is a null pointer")
    };
    Ok(Box::new(move |handle, mut code| {
        function(&mut H::from_bits(handle), &mut code, 0usize);
        code
    }))
}

pub fn create_handler<A: Abi>(holder: Holder, function: Word) -> Result<Errhandler> {
    let call = if holder == Holder::File { caller::<usize>(function) } else { caller::<A::Handle>(function) }?;
    Ok(Errhandler::User(Object::new(UserHandler { holder, call })))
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
