//! Values that a library keeps with a communicator, each under its type.
//!
//! The program's own code, a destructor included, never runs under the lock.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Comm;

/// A type of which a communicator can keep one value. A private type is a key that no other library can touch.
pub trait Attribute: Any + Send + Sync + Sized {
    /// What a [duplicate](Comm::duplicate) of the communicator gets. By default it gets nothing.
    fn inherit(&self) -> Option<Self> {
        None
    }
}

trait Kept: Any + Send + Sync {
    fn for_duplicate(&self) -> Option<Arc<dyn Kept>>;
}

impl<A: Attribute> Kept for A {
    fn for_duplicate(&self) -> Option<Arc<dyn Kept>> {
        Some(Arc::new(self.inherit()?))
    }
}

#[derive(Default)]
pub(crate) struct Attributes(Mutex<BTreeMap<TypeId, Arc<dyn Kept>>>);

impl Attributes {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<TypeId, Arc<dyn Kept>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn inherit(&self) -> Self {
        let all = self.lock().clone();
        Self(Mutex::new(all.into_iter().filter_map(|(key, value)| Some((key, value.for_duplicate()?))).collect()))
    }
}

fn typed<A: Attribute>(value: Option<Arc<dyn Kept>>) -> Option<Arc<A>> {
    (value? as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// # Attributes
impl Comm {
    /// Keeps a value until this communicator is dropped, and gives the one of its type that it replaces.
    pub fn set_attribute<A: Attribute>(&self, value: A) -> Option<Arc<A>> {
        typed(self.attributes.lock().insert(TypeId::of::<A>(), Arc::new(value)))
    }

    /// The value of this type, if it keeps one.
    pub fn attribute<A: Attribute>(&self) -> Option<Arc<A>> {
        typed(self.attributes.lock().get(&TypeId::of::<A>()).cloned())
    }

    /// The same, and keeps it no longer.
    pub fn remove_attribute<A: Attribute>(&self) -> Option<Arc<A>> {
        typed(self.attributes.lock().remove(&TypeId::of::<A>()))
    }
}
