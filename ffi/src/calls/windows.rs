//! Making, describing and synchronising windows.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use railmpi_mpi::{Assertions, Buffer, Class, Flavor, Group, Info, LockKind, Rank, Result, Window, bail, ensure};

use super::attributes::{self, Attributes, Owner};
use super::communicator::CommRef;
use super::groups::GroupRef;
use super::tools::events::Event;
use super::tools::registrations::raise;
use crate::abi::{Abi, WinKey};
use crate::handle::{Object, tabled};
use crate::handler::{HandlerSlot, Holder, Raising};
use crate::kind::pointers::{Address, Text};
use crate::strings::checked_name;
use crate::strings::with_length;

pub struct Win {
    window: Window,
    handler: HandlerSlot,
    attributes: Attributes,
    name: Mutex<String>,
    /// What the predefined attributes point at: the size, and an int for each key.
    size: isize,
    ints: [AtomicI32; 5],
}
tabled!(Win, 22);

pub type WinRef = &'static Object<Win>;
type NewWin = Arc<Object<Win>>;

impl Deref for Win {
    type Target = Window;

    #[inline(always)]
    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Raising for Win {
    const HOLDER: Holder = Holder::Win;

    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

impl Owner for Win {
    const HOLDER: Holder = Holder::Win;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined<A: Abi>(&self, key: i32) -> Option<Option<usize>> {
        let (key, (base, _, unit)) = (A::decode_win_key(key)?, own_memory(self));
        let value = match (key, self.flavor()) {
            (WinKey::Base, _) => return Some(Some(base.expose_provenance())),
            (WinKey::Size, _) => return Some(Some((&raw const self.size).expose_provenance())),
            (WinKey::DispUnit, _) => unit as i32,
            (WinKey::Model, _) => A::WIN_UNIFIED,
            (WinKey::CreateFlavor, Flavor::Create) => A::WIN_FLAVOR_CREATE,
            (WinKey::CreateFlavor, Flavor::Allocate) => A::WIN_FLAVOR_ALLOCATE,
            (WinKey::CreateFlavor, Flavor::Shared) => A::WIN_FLAVOR_SHARED,
            (WinKey::CreateFlavor, Flavor::Dynamic) => A::WIN_FLAVOR_DYNAMIC,
        };
        self.ints[key as usize].store(value, Relaxed);
        Some(Some(self.ints[key as usize].as_ptr().expose_provenance()))
    }
}

fn own_memory(window: &Window) -> (*mut u8, usize, usize) {
    window.memory_of(Rank(window.comm().rank() as i32)).expect("a rank is in its window")
}

fn adopt(window: Window) -> NewWin {
    let size = own_memory(&window).1 as isize;
    let win = Object::new(Win {
        window,
        handler: Mutex::default(),
        attributes: Attributes::default(),
        name: Mutex::default(),
        size,
        ints: Default::default(),
    });
    raise(Event::WinCreated, win.handle(), size as i64);
    win
}

fn checked_size(size: i64) -> Result<usize> {
    ensure!(size >= 0, Size, "a size of {size} is negative");
    Ok(size as usize)
}

fn checked_unit(unit: i64) -> Result<usize> {
    ensure!(unit > 0, Disp, "a displacement unit of {unit} is not positive");
    Ok(unit as usize)
}

fn memory(base: Address, size: i64) -> Result<Buffer> {
    ensure!(size <= 0 || !base.pointer().is_null(), Arg, "the memory of {size} bytes is at a null pointer");
    Ok(super::bundle::bytes(base, checked_size(size)?))
}

pub fn create(base: Address, size: i64, unit: i64, hints: Info, comm: CommRef) -> Result<NewWin> {
    Window::create(comm, &memory(base, size)?, checked_unit(unit)?, &hints).map(adopt)
}

pub fn allocate(flavor: Flavor, size: i64, unit: i64, hints: Info, comm: CommRef) -> Result<(Address, NewWin)> {
    let window = Window::allocate(comm, flavor, checked_size(size)?, checked_unit(unit)?, &hints)?;
    Ok((Address::new(own_memory(&window).0), adopt(window)))
}

pub fn create_dynamic(hints: Info, comm: CommRef) -> Result<NewWin> {
    Window::dynamic(comm, &hints).map(adopt)
}

pub fn free(win: WinRef) -> Result<()> {
    attributes::delete_all(win)?;
    win.free()?;
    raise(Event::WinFreed, win.handle(), win.size as i64);
    win.take_back(Class::Win).map(drop)
}

pub fn attach(win: WinRef, base: Address, size: i64) -> Result<()> {
    win.attach(&memory(base, size)?)
}

pub fn detach(win: WinRef, base: Address) -> Result<()> {
    win.detach(base.pointer().addr())
}

pub fn query(win: WinRef, rank: Rank) -> Result<(i64, i64, Address)> {
    ensure!(win.flavor() != Flavor::Dynamic, RmaFlavor, "a dynamic window has no memory to ask about");
    win.memory_of(rank).map(|(base, size, unit)| (size as i64, unit as i64, Address::new(base)))
}

pub fn group(win: WinRef) -> Result<Group> {
    Ok(win.comm().group().clone())
}

pub fn hints(win: WinRef) -> Result<Info> {
    Ok(win.hints())
}

pub fn set_hints(win: WinRef, hints: Info) -> Result<()> {
    win.set_hints(&hints);
    Ok(())
}

pub fn name<A: Abi>(win: Option<WinRef>) -> Result<(String, usize)> {
    with_length(win.map_or("MPI_WIN_NULL".into(), |win| win.name.lock().clone()), A::MAX_OBJECT_NAME)
}

pub fn set_name(win: WinRef, name: Text) -> Result<()> {
    *win.name.lock() = checked_name(&name);
    Ok(())
}

pub fn on<T>(act: fn(&Window) -> Result<T>, win: WinRef) -> Result<T> {
    act(win)
}

#[inline(always)]
pub fn on_target(act: fn(&Window, Rank) -> Result<()>, rank: Rank, win: WinRef) -> Result<()> {
    act(win, rank)
}

pub fn with_group(act: fn(&Window, &Group) -> Result<()>, group: GroupRef, _: Assertions, win: WinRef) -> Result<()> {
    act(win, &group.0)
}

pub fn fence(assertions: Assertions, win: WinRef) -> Result<()> {
    win.fence(assertions)
}

pub fn lock<A: Abi>(kind: i32, rank: Rank, assertions: Assertions, win: WinRef) -> Result<()> {
    match kind {
        _ if kind == A::LOCK_SHARED => win.lock(LockKind::Shared, rank, assertions),
        _ if kind == A::LOCK_EXCLUSIVE => win.lock(LockKind::Exclusive, rank, assertions),
        _ => bail!(Locktype, "{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"),
    }
}

pub fn lock_all(assertions: Assertions, win: WinRef) -> Result<()> {
    win.lock_all(assertions)
}

pub fn synchronize(win: WinRef) -> Result<()> {
    win.synchronize();
    Ok(())
}
