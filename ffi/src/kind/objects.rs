//! Handles.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes the program's promise straight on")]

use std::sync::Arc;

use railmpi_mpi::{Class, Error, Group, Info, Message, Result};

use super::{kind, put};
use crate::abi::{Abi, Bits};
use crate::calls::communicator::Communicator;
use crate::calls::datatypes::{self, Type, TypeResult};
use crate::calls::files::OpenFile;
use crate::calls::groups::ProcessGroup;
use crate::calls::infos::{self, InfoObject};
use crate::calls::operations::Operation;
use crate::calls::p2p::Claimed;
use crate::calls::requests::Handle;
use crate::calls::sessions::Session;
use crate::calls::windows::Win;
use crate::calls::world;
use crate::handle::{Object, Tabled};
use crate::handler::{Errhandler, Subject, UserHandler};

#[cold]
fn invalid(class: Class, what: &str, is_null: bool, bits: u32) -> Error {
    if is_null {
        Error::new(class, format_args!("the {what} is the null handle"))
    } else {
        Error::new(class, format_args!("the {what} {bits:#x} has been freed, or was never made"))
    }
}

#[inline(always)]
pub(crate) unsafe fn find<T: Tabled>(bits: u32, null: u32, class: Class, what: &str) -> Result<&'static Object<T>> {
    Object::find(bits).ok_or_else(|| invalid(class, what, bits == null, bits))
}

#[inline(always)]
pub(crate) unsafe fn put_handle<H: Bits>(at: *mut H, bits: u32) -> Result<()> {
    put(at, H::from_bits(bits))
}

kind!(comm: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::COMM_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<Communicator>> {
        match raw.to_bits() {
            bits if bits == A::COMM_WORLD => world::world(),
            bits if bits == A::COMM_SELF => world::myself(),
            bits => find(bits, A::COMM_NULL, Class::Comm, "communicator"),
        }
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: impl Into<Option<Arc<Object<Communicator>>>>) -> Result<()> {
        put_handle(at, value.into().map_or(A::COMM_NULL, Object::publish))
    }
});

#[inline(never)]
unsafe fn find_datatype<A: Abi>(bits: u32) -> Result<&'static Object<Type>> {
    match A::decode_basic(bits) {
        Some(basic) => Ok(datatypes::predefined::<A>(basic)),
        None => {
            datatypes::peculiar::<A>(bits).map_or_else(|| find(bits, A::DATATYPE_NULL, Class::Type, "datatype"), Ok)
        }
    }
}

kind!(datatype: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::DATATYPE_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<Type>> {
        let bits = raw.to_bits();
        datatypes::known(bits).map_or_else(|| find_datatype::<A>(bits), Ok)
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: impl Into<TypeResult>) -> Result<()> {
        put_handle(at, match value.into() {
            TypeResult::Null => A::DATATYPE_NULL,
            TypeResult::Basic(basic) => A::encode_basic(basic),
            TypeResult::Same(handle) => handle,
            TypeResult::New(object) => object.publish(),
        })
    }
});

kind!(maybe_datatype: <A as Abi>::Handle {
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Result<&'static Object<Type>>> {
        Ok(datatype::load::<A>(raw))
    }
});

kind!(rare group: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::GROUP_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<ProcessGroup>> {
        static EMPTY: std::sync::OnceLock<Arc<Object<ProcessGroup>>> = std::sync::OnceLock::new();
        match raw.to_bits() {
            bits if bits == A::GROUP_EMPTY => Ok(EMPTY.get_or_init(|| Object::predefined(ProcessGroup(Group::default()), bits))),
            bits => find(bits, A::GROUP_NULL, Class::Group, "group"),
        }
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Group) -> Result<()> {
        put_handle(at, if value.size() == 0 { A::GROUP_EMPTY } else { Object::new(ProcessGroup(value)).publish() })
    }
});

kind!(rare info: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::INFO_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<InfoObject>> {
        match raw.to_bits() {
            bits if bits == A::INFO_ENV => Ok(infos::environment(bits)),
            bits => find(bits, A::INFO_NULL, Class::Info, "info object"),
        }
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: impl Into<Option<Info>>) -> Result<()> {
        put_handle(at, value.into().map_or(A::INFO_NULL, |info| Object::new(InfoObject(infos::within_limits::<A>(info).into())).publish()))
    }
});

kind!(rare info_or_null: <A as Abi>::Handle {
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Option<&'static Object<InfoObject>>> {
        (raw.to_bits() != A::INFO_NULL).then(|| info::load::<A>(raw)).transpose()
    }
});

kind!(rare hints: <A as Abi>::Handle {
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Info> {
        if raw.to_bits() == A::INFO_NULL { Ok(Info::default()) } else { info::load::<A>(raw).map(|info| info.0.lock().clone()) }
    }
});

kind!(rare errhandler: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::ERRHANDLER_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Errhandler> {
        Ok(match raw.to_bits() {
            bits if bits == A::ERRORS_ARE_FATAL => Errhandler::Fatal,
            bits if bits == A::ERRORS_ABORT => Errhandler::Abort,
            bits if bits == A::ERRORS_RETURN => Errhandler::Return,
            bits => Errhandler::User(find::<UserHandler>(bits, A::ERRHANDLER_NULL, Class::Errhandler, "error handler")?.hold()),
        })
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Errhandler) -> Result<()> {
        put_handle(at, match value {
            Errhandler::Fatal => A::ERRORS_ARE_FATAL,
            Errhandler::Abort => A::ERRORS_ABORT,
            Errhandler::Return => A::ERRORS_RETURN,
            Errhandler::User(handler) => handler.publish(),
        })
    }
});

kind!(op: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::OP_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Operation> {
        let bits = raw.to_bits();
        match A::decode_op(bits) {
            Some(op) => Ok(Operation::Builtin(op)),
            None => find(bits, A::OP_NULL, Class::Op, "operation").map(Operation::User),
        }
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Arc<Object<impl Tabled>>) -> Result<()> {
        put_handle(at, value.publish())
    }
});

kind!(
    /// Loading one takes the message out of its handle. `None` is the null handle.
    message: <A as Abi>::Handle {
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Option<Message>> {
        if raw.to_bits() == A::MESSAGE_NO_PROC {
            return Ok(Some(Message::NULL));
        }
        let claimed = find::<Claimed>(raw.to_bits(), A::MESSAGE_NULL, Class::Request, "message")?.retract();
        Ok(claimed.and_then(|claimed| claimed.0.lock().take()))
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: impl Into<Option<Message>>) -> Result<()> {
        put_handle(at, match value.into() {
            None => A::MESSAGE_NULL,
            Some(message) if message.context().is_none() => A::MESSAGE_NO_PROC,
            message => Object::new(Claimed(message.into())).publish(),
        })
    }
});

kind!(request: <A as Abi>::Handle {
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<Handle> {
        Ok(Handle::new(Some(raw.to_bits()).filter(|&bits| bits != A::REQUEST_NULL)))
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Handle) -> Result<()> {
        put_handle(at, value.bits().unwrap_or(A::REQUEST_NULL))
    }
});

kind!(rare session: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::SESSION_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<Session>> {
        find(raw.to_bits(), A::SESSION_NULL, Class::Session, "session")
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Arc<Object<Session>>) -> Result<()> {
        put_handle(at, value.publish())
    }
});

kind!(win: <A as Abi>::Handle {
    pub fn null<A: Abi>() -> u32 {
        A::WIN_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::Handle) -> Result<&'static Object<Win>> {
        find(raw.to_bits(), A::WIN_NULL, Class::Win, "window")
    }
    pub unsafe fn store<A: Abi>(at: *mut A::Handle, value: Arc<Object<Win>>) -> Result<()> {
        put_handle(at, value.publish())
    }
});

kind!(rare file: <A as Abi>::File {
    pub fn null<A: Abi>() -> u32 {
        A::FILE_NULL
    }
    pub unsafe fn load<A: Abi>(raw: A::File) -> Result<&'static Object<OpenFile>> {
        find(raw.to_bits(), A::FILE_NULL, Class::File, "file")
    }
    pub unsafe fn store<A: Abi>(at: *mut A::File, value: Arc<Object<OpenFile>>) -> Result<()> {
        put_handle(at, value.publish())
    }
});

kind!(rare file_or_null: <A as Abi>::File {
    pub unsafe fn load<A: Abi>(raw: A::File) -> Result<Subject> {
        if raw.to_bits() == A::FILE_NULL { Ok(Subject::NoFile) } else { file::load::<A>(raw).map(Subject::from) }
    }
});
