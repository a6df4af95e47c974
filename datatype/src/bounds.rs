//! The bounds of a type map. A bound that a marker or a resize has set is sticky: it beats every bound that has not.

use crate::Error;

/// Narrows the result of exact arithmetic to an address difference.
pub(crate) fn fit(value: i128) -> Result<isize, Error> {
    isize::try_from(value).map_err(|_| Error::Overflow)
}

pub(crate) fn times(a: i64, b: isize) -> Result<isize, Error> {
    (a as isize).checked_mul(b).ok_or(Error::Overflow)
}

pub(crate) fn plus(a: isize, b: isize) -> Result<isize, Error> {
    a.checked_add(b).ok_or(Error::Overflow)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bound {
    pub at: isize,
    pub sticky: bool,
}

/// A field is `None` while the map has no entry that counts for it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    pub outer: Option<(Bound, Bound)>,
    pub data: Option<(isize, isize)>,
}

impl Bounds {
    pub fn of_bytes(size: usize) -> Self {
        let (lower, upper) = (Bound { at: 0, sticky: false }, Bound { at: size as isize, sticky: false });
        Self { outer: Some((lower, upper)), data: (size > 0).then_some((0, upper.at)) }
    }

    /// Takes in copies of `other` whose origins range from `low` to `high`.
    pub fn include(&mut self, other: &Self, low: isize, high: isize) -> Result<(), Error> {
        if let Some((start, end)) = other.data {
            let (start, end) = (plus(low, start)?, plus(high, end)?);
            self.data = Some(self.data.map_or((start, end), |old| (old.0.min(start), old.1.max(end))));
        }
        if let Some((lower, upper)) = other.outer {
            let new = (Bound { at: plus(low, lower.at)?, ..lower }, Bound { at: plus(high, upper.at)?, ..upper });
            let old = self.outer.unwrap_or(new);
            self.outer = Some((
                std::cmp::min_by_key(old.0, new.0, |bound| (!bound.sticky, bound.at)),
                std::cmp::max_by_key(old.1, new.1, |bound| (bound.sticky, bound.at)),
            ));
        }
        Ok(())
    }

    pub fn resize(&mut self, lb: isize, extent: isize) -> Result<(), Error> {
        self.outer = Some((Bound { at: lb, sticky: true }, Bound { at: plus(lb, extent)?, sticky: true }));
        Ok(())
    }

    /// Rounds the extent up as a C compiler pads a struct, unless the upper bound was set.
    pub fn pad(&mut self, alignment: usize) -> Result<(), Error> {
        if let Some((lower, upper)) = &mut self.outer
            && !upper.sticky
        {
            let padding = (lower.at as i128 - upper.at as i128).rem_euclid(alignment as i128);
            upper.at = plus(upper.at, padding as isize)?;
        }
        Ok(())
    }

    /// The lower bound and the extent.
    pub fn span(&self) -> Result<(isize, isize), Error> {
        self.outer.map_or(Ok((0, 0)), |(lower, upper)| Ok((lower.at, fit(upper.at as i128 - lower.at as i128)?)))
    }

    /// The true lower bound and the true extent.
    pub fn true_span(&self) -> Result<(isize, isize), Error> {
        self.data.map_or(Ok((0, 0)), |(start, end)| Ok((start, fit(end as i128 - start as i128)?)))
    }
}
