//! Making, setting and calling error handlers.

use railmpi_mpi::{Class, Result, bail, ensure};

use super::codes;
use crate::abi::{Abi, Bits};
use crate::handle::Object;
use crate::kind::Word;
use crate::raise::{Errhandler, Holder, Subject, UserHandler};

fn caller<H: Bits>(function: Word) -> Result<Box<dyn Fn(u32, i32) -> i32 + Send + Sync>> {
    // SAFETY: this is the type that the standard gives.
    let Some(function) = (unsafe { function.function::<unsafe extern "C" fn(*mut H, *mut i32, ...)>() }) else {
        bail!(Arg, "the function is a null pointer")
    };
    Ok(Box::new(move |handle, mut code| {
        // SAFETY: the program vouches for its function.
        unsafe { function(&mut H::from_bits(handle), &mut code, 0usize) };
        code
    }))
}

pub fn create_handler<A: Abi>(holder: Holder, function: Word) -> Result<Errhandler> {
    let call = if holder == Holder::File { caller::<usize>(function) } else { caller::<A::Handle>(function) }?;
    Ok(Errhandler::User(Object::new(UserHandler { holder, call })))
}

pub fn check_suits(handler: &Errhandler, holder: Holder) -> Result<()> {
    if let Errhandler::User(user) = handler {
        ensure!(user.holder == holder, Arg, "the error handler was made for a {:?}, not for a {holder:?}", user.holder);
    }
    Ok(())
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
    if let Errhandler::User(user) = handler { super::retract(&user, Class::Errhandler).map(drop) } else { Ok(()) }
}
