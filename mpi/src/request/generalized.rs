//! Requests that the program itself completes.

use std::any::Any;

use parking_lot::Mutex;

use crate::{Mpi, Result, bail};

/// The program's side of a generalized request.
pub trait Callbacks {
    /// The request has ended.
    fn free(&self) -> Result<()>;

    /// Somebody wants it cancelled.
    fn cancel(&self, is_complete: bool) -> Result<()>;
}

enum Stage {
    Running,
    /// The program has let go of it, but will still complete it.
    Orphaned(#[expect(dead_code, reason = "it keeps the program's name for the request valid")] Box<dyn Any + Send>),
    Complete,
}

/// A generalized request. It ends once it is both complete and released.
pub struct Generalized<C> {
    /// What the program has given. Asking for the status is up to the binding, which knows its form.
    pub callbacks: C,
    stage: Mutex<Stage>,
}

impl<C: Callbacks> Generalized<C> {
    /// One that is under way.
    pub fn new(callbacks: C) -> Self {
        Self { callbacks, stage: Mutex::new(Stage::Running) }
    }

    /// Whether the program has completed it.
    pub fn is_complete(&self) -> bool {
        matches!(*self.stage.lock(), Stage::Complete)
    }

    /// Completes it, and wakes whoever waits for it.
    pub fn complete(&self, mpi: &Mpi) -> Result<()> {
        let before = std::mem::replace(&mut *self.stage.lock(), Stage::Complete);
        mpi.stir();
        match before {
            Stage::Running => Ok(()),
            Stage::Orphaned(_) => self.callbacks.free(),
            Stage::Complete => bail!(Request, "the request is complete already"),
        }
    }

    /// Passes a cancellation on.
    pub fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.is_complete())
    }

    /// The program has let go of it. `name` is kept until it is complete too.
    pub fn release(&self, name: impl Any + Send) -> Result<()> {
        let mut stage = self.stage.lock();
        if let Stage::Running = *stage {
            *stage = Stage::Orphaned(Box::new(name));
            return Ok(());
        }
        drop(stage);
        self.callbacks.free()
    }
}
