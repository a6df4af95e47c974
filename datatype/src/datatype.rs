//! The datatype handle and its queries. Cloning a predefined type touches no reference count.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use crate::bounds::Bounds;
use crate::form::Form;
use crate::long_double::Converter;
use crate::plan::{Plan, SHALLOW, Sink, nth};
use crate::{Basic, Error};

/// A description, and all that was computed from it.
#[derive(Debug)]
pub(crate) struct Type {
    pub size: usize,
    pub lb: isize,
    pub extent: isize,
    pub true_lb: isize,
    pub true_extent: isize,
    pub dense: bool,
    pub plain: bool,
    pub has_long_double: bool,
    /// Only in the type of one buffer, whose packed bytes differ from those in memory.
    pub converter: Option<Box<Converter>>,
    pub uniform: Option<Basic>,
    pub elements: usize,
    pub external32_size: usize,
    pub alignment: usize,
    pub depth: usize,
    pub bounds: Bounds,
    pub plan: Plan,
    pub form: Form,
}

impl Type {
    /// Takes the types that it is made of. They outlive its plan, whose drop therefore stops at theirs.
    fn dismantle(&mut self) -> Vec<Datatype> {
        let children = self.form.children().cloned().collect();
        (self.plan, self.form, self.depth) = (Plan::run(0), Form::Basic(Basic::Byte), 0);
        children
    }
}

impl Drop for Type {
    fn drop(&mut self) {
        let mut rest = if self.depth > SHALLOW { self.dismantle() } else { return };
        while let Some(Datatype(handle)) = rest.pop() {
            if let Handle::Derived(shared) = handle {
                rest.extend(Arc::into_inner(shared).into_iter().flat_map(|mut last| last.dismantle()));
            }
        }
    }
}

static PREDEFINED: LazyLock<Vec<Arc<Type>>> = LazyLock::new(|| {
    Basic::ALL
        .iter()
        .map(|&basic| Arc::new(Form::Basic(basic).compile().expect("a predefined type is small")))
        .collect()
});

static HANDLES: LazyLock<Vec<Datatype>> =
    LazyLock::new(|| PREDEFINED.iter().map(|ty| Datatype(Handle::Predefined(ty))).collect());

/// An immutable type map, cheap to clone.
#[derive(Clone, Debug)]
pub struct Datatype(Handle);

#[derive(Clone, Debug)]
enum Handle {
    Predefined(&'static Type),
    Derived(Arc<Type>),
}

impl Datatype {
    /// A predefined type.
    #[inline]
    pub fn basic(basic: Basic) -> &'static Datatype {
        &HANDLES[basic as usize]
    }

    pub(crate) fn derive(form: Form) -> Result<Self, Error> {
        Ok(Self(Handle::Derived(Arc::new(form.compile()?))))
    }

    #[inline]
    pub(crate) fn get(&self) -> &Type {
        match &self.0 {
            Handle::Predefined(ty) => ty,
            Handle::Derived(ty) => ty,
        }
    }

    pub(crate) fn share(&self) -> Arc<Type> {
        match (&self.0, &self.get().form) {
            (Handle::Derived(ty), _) => Arc::clone(ty),
            (_, Form::Basic(basic)) => Arc::clone(&PREDEFINED[*basic as usize]),
            _ => unreachable!("a predefined type is a leaf"),
        }
    }

    /// The same layout, with x87 values in memory and binary128 in its packed bytes.
    pub(crate) fn converting(ty: Arc<Type>) -> Arc<Type> {
        let old = Self(Handle::Derived(ty));
        let converter = Some(Box::new(Converter::new(&old)));
        let same = Form::Resized { lb: old.lb() as i64, extent: old.extent() as i64, old };
        let mut ty = same.compile().expect("its bounds have fitted before");
        (ty.converter, ty.has_long_double) = (converter, false);
        Arc::new(ty)
    }

    /// This type and all that it is made of, each once and after its own parts.
    pub(crate) fn bottom_up(&self) -> Vec<&Self> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut path = vec![(self, self.get().form.children())];
        while let Some((ty, children)) = path.last_mut() {
            match children.find(|child| seen.insert(std::ptr::from_ref(child.get()))) {
                Some(child) => path.push((child, child.get().form.children())),
                None => {
                    order.push(*ty);
                    path.pop();
                }
            }
        }
        order
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.get().size
    }

    /// The lower bound.
    #[inline]
    pub fn lb(&self) -> isize {
        self.get().lb
    }

    /// The distance from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.get().extent
    }

    /// The displacement of the lowest byte of data.
    #[inline]
    pub fn true_lb(&self) -> isize {
        self.get().true_lb
    }

    /// The span of the data of one element.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.get().true_extent
    }

    /// Whether any count of elements is one run of bytes that starts at the true lower bound, in packed order.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.get().dense
    }

    /// Whether it is dense from its address on, and its bytes mean the same on every processor.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.get().plain
    }

    /// Whether any of its data is a `long double`, also within a complex number or a pair.
    #[inline]
    pub fn has_long_double(&self) -> bool {
        self.get().has_long_double
    }

    /// The one predefined type, which may be a pair, that it is made of.
    #[inline]
    pub fn uniform(&self) -> Option<Basic> {
        self.get().uniform
    }

    /// The size of one element in the `external32` representation.
    #[inline]
    pub fn external32_size(&self) -> usize {
        self.get().external32_size
    }

    /// Visits the displacement and length of each run behind packed bytes `offset..offset + len` of an endless
    /// repetition of the type. Adjacent runs are merged. A type of size zero has none.
    pub fn blocks(&self, offset: usize, len: usize, visit: &mut dyn FnMut(isize, usize)) {
        self.get().blocks(offset, len, visit);
    }
}

impl Type {
    pub(crate) fn blocks(&self, offset: usize, len: usize, visit: &mut dyn FnMut(isize, usize)) {
        let mut merger = Merger { at: 0, len: 0, visit };
        self.plan.walk_copies(0, self.extent, offset, len, &mut merger);
        merger.flush();
    }
}

struct Merger<'a> {
    at: isize,
    len: usize,
    visit: &'a mut dyn FnMut(isize, usize),
}

impl Merger<'_> {
    fn flush(&mut self) {
        if self.len > 0 {
            (self.visit)(self.at, self.len);
        }
    }
}

impl Sink for Merger<'_> {
    fn run(&mut self, at: isize, len: usize) {
        if self.at.wrapping_add_unsigned(self.len) != at {
            self.flush();
            (self.at, self.len) = (at, 0);
        }
        self.len += len;
    }

    fn runs(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        if count > 0 && stride == len as isize {
            self.run(at, len * count);
        } else {
            (0..count).for_each(|index| self.run(nth(at, index, stride), len));
        }
    }
}
