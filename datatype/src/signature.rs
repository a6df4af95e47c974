//! Questions about the sequence of basic types in a datatype. A pair type counts as its two members.

use std::collections::HashMap;

use crate::basic::Class;
use crate::datatype::Type;
use crate::form::Form;
use crate::{Basic, Datatype, Error};

impl Datatype {
    /// Visits the runs of basic types in one element, in order, each with its length in elements.
    pub fn signature(&self, visit: &mut dyn FnMut(Basic, usize)) {
        self.runs(1, visit);
    }

    /// The signature of `copies` elements.
    pub(crate) fn runs(&self, copies: usize, visit: &mut dyn FnMut(Basic, usize)) {
        // Each mixed type on the way down, with the copies that are left of it, and the members left of this copy.
        let mut path = Vec::new();
        let mut next = Some((self, copies)).filter(|_| copies != 0 && self.size() != 0);
        loop {
            if let Some((ty, copies)) = next.take() {
                match ty.uniform().map(|basic| (basic, basic.class())) {
                    Some((_, Class::Pair(value, index))) if value == index => visit(value, copies * ty.get().elements),
                    Some((_, Class::Pair(..))) | None => path.push((ty, copies - 1, ty.members())),
                    Some((basic, _)) => visit(basic, copies * ty.get().elements),
                }
            }
            let Some((ty, left, members)) = path.last_mut() else { return };
            match members.next() {
                Some(member) => next = Some(member),
                None if *left == 0 => _ = path.pop(),
                None => (*left, *members) = (*left - 1, ty.members()),
            }
        }
    }

    /// The members that hold data, in order, each with its number of copies.
    fn members(&self) -> impl Iterator<Item = (&Datatype, usize)> {
        let form = &self.get().form;
        let class = if let Form::Basic(basic) = form { Some(basic.class()) } else { None };
        let pair = if let Some(Class::Pair(value, index)) = class { Some([value, index]) } else { None };
        let fields = if let Form::Struct(fields) = form { &fields[..] } else { &[] };
        (pair.into_iter().flatten().map(|basic| (Self::basic(basic), 1)))
            .chain(form.old().map(|old| (old, self.size().checked_div(old.size()).unwrap_or(0))))
            .chain(fields.iter().map(|(block, ty)| (ty, block.length as usize)))
            .filter(|(ty, copies)| *copies > 0 && ty.size() > 0)
    }

    /// The basic elements in so many packed bytes, or `None` if those end inside one.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.convert(bytes, |ty| ty.size as u64, |ty| ty.elements as u64)
    }

    /// The packed bytes of the first `n` basic elements. It saturates, and is zero for a type of size zero.
    pub fn bytes_of_elements(&self, n: u64) -> u64 {
        self.convert(n, |ty| ty.elements as u64, |ty| ty.size as u64).unwrap_or(0)
    }

    /// Measures by `to` the prefix that measures `amount` by `from`.
    fn convert(&self, amount: u64, from: fn(&Type) -> u64, to: fn(&Type) -> u64) -> Option<u64> {
        let (mut ty, mut rest, mut total) = (self, amount, 0u64);
        while rest != 0 {
            let whole = rest.checked_div(from(ty.get()))?;
            rest -= whole * from(ty.get());
            total = total.saturating_add(whole.saturating_mul(to(ty.get())));
            let mut members = ty.members();
            while rest != 0 {
                let (member, copies) = members.next()?;
                let Some(beyond) = rest.checked_sub(copies as u64 * from(member.get())) else {
                    ty = member;
                    break;
                };
                (rest, total) = (beyond, total.saturating_add(copies as u64 * to(member.get())));
            }
        }
        Some(total)
    }

    /// The type as it lies in a file whose basic types have other sizes. Displacements that count elements scale;
    /// those that count bytes stay. Nothing is padded.
    pub fn with_sizes(&self, size_of: &dyn Fn(Basic) -> usize) -> Result<Datatype, Error> {
        let mut done = HashMap::new();
        for ty in self.bottom_up() {
            done.insert(std::ptr::from_ref(ty.get()), ty.translate(size_of, &done)?);
        }
        Ok(done[&std::ptr::from_ref(self.get())].clone())
    }

    /// `done` has what its parts have become.
    fn translate(&self, size_of: &dyn Fn(Basic) -> usize, done: &HashMap<*const Type, Self>) -> Result<Self, Error> {
        let inner = |ty: &Self| done[&std::ptr::from_ref(ty.get())].clone();
        Ok(match self.get().form {
            Form::Basic(basic) | Form::Foreign(basic, _) => match basic.class() {
                Class::Marker => self.clone(),
                Class::Pair(value, index) => {
                    let members =
                        [Self::basic(value).translate(size_of, done)?, Self::basic(index).translate(size_of, done)?];
                    Self::structure(&[1, 1], &[0, members[0].size() as i64], &members)?
                }
                _ => Self::derive(Form::Foreign(basic, size_of(basic).try_into().map_err(|_| Error::Overflow)?))?,
            },
            Form::Vector { count, length, stride, unit, ref old } => {
                Self::derive(Form::Vector { count, length, stride, unit, old: inner(old) })?
            }
            Form::Indexed { ref blocks, unit, ref old } => {
                Self::derive(Form::Indexed { blocks: blocks.clone(), unit, old: inner(old) })?
            }
            Form::Struct(ref members) => {
                Self::derive(Form::Struct(members.iter().map(|(block, ty)| (*block, inner(ty))).collect()))?
            }
            Form::Resized { lb, extent, ref old } => Self::resized(&inner(old), lb, extent)?,
            Form::Axis(axis, ref old) => Self::derive(Form::Axis(axis, inner(old)))?,
        })
    }
}
