//! The compiled shape of a datatype: where its packed bytes lie, with adjacent runs merged and nested loops fused.
//!
//! Bodies of loops and parts of lists are never empty. Sizes were checked before a plan is made; displacements wrap,
//! as only their final sums are known to fit.

use std::sync::Arc;

/// Up to this depth, walks and drops recurse. Beyond it they keep their own stack, so no depth is too much.
pub(crate) const SHALLOW: usize = 32;

/// Fewer equal runs than this are a list, which is walked with no division.
const MANY_PLACES: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    at: isize,
    size: usize,
    /// The most lists that lie within each other. Loops are few, since each at least doubles the size.
    depth: usize,
    step: Step,
}

#[derive(Clone, Debug)]
enum Step {
    Run,
    Loop {
        stride: isize,
        body: Arc<Plan>,
    },
    List(Arc<[Part]>),
    /// Where runs of one length begin.
    Places(Arc<[isize]>),
}

#[derive(Debug)]
struct Part {
    /// The packed bytes that come before it.
    start: usize,
    plan: Plan,
}

/// Takes the runs of a walk, in packed order.
pub(crate) trait Sink {
    fn run(&mut self, at: isize, len: usize);

    /// Takes `count` runs that lie `stride` apart.
    fn runs(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        (0..count).for_each(|index| self.run(nth(at, index, stride), len));
    }

    /// Takes `count` runs `stride` apart, and then the same again `step` further on, until there have been `copies`.
    fn columns(&mut self, at: isize, len: usize, (count, stride): (usize, isize), (copies, step): (usize, isize)) {
        (0..copies).for_each(|copy| self.runs(nth(at, copy, step), len, count, stride));
    }

    /// Takes a run at each of some distances from `origin`.
    fn runs_at(&mut self, origin: isize, len: usize, places: &[isize]) {
        places.iter().for_each(|place| self.run(origin.wrapping_add(*place), len));
    }
}

#[inline(always)]
pub(crate) fn nth(at: isize, index: usize, stride: isize) -> isize {
    at.wrapping_add((index as isize).wrapping_mul(stride))
}

impl Plan {
    pub fn run(size: usize) -> Self {
        Self { at: 0, size, depth: 0, step: Step::Run }
    }

    pub fn is_run(&self) -> bool {
        matches!(self.step, Step::Run)
    }

    pub fn shifted(self, by: isize) -> Self {
        Self { at: self.at.wrapping_add(by), ..self }
    }

    pub fn repeated(self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        match &self.step {
            _ if size == 0 => Self::run(0),
            _ if count == 1 => self,
            Step::Run if stride == self.size as isize => Self { size, ..self },
            Step::Loop { stride: inner, body } if stride == nth(0, self.size / body.size, *inner) => {
                Self { size, ..self }
            }
            _ => Self { at: 0, size, depth: self.depth, step: Step::Loop { stride, body: Arc::new(self) } },
        }
    }

    /// A copy at each place.
    pub fn at_each(self, places: Arc<[isize]>) -> Self {
        let steps = || places.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let stride = steps().next().unwrap_or(0);
        if steps().all(|step| step == stride) {
            return self.repeated(places.len(), stride).shifted(places.first().copied().unwrap_or(0));
        }
        // A list merges neighbours, which pays if there are many.
        let gaps = steps().filter(|step| *step != self.size as isize).count();
        if self.is_run() && self.size != 0 && gaps >= MANY_PLACES.max(places.len() / 4) {
            return Self { size: self.size * places.len(), step: Step::Places(places), ..self };
        }
        let mut sequence = Sequence::default();
        places.iter().for_each(|place| sequence.push(self.clone().shifted(*place)));
        sequence.finish()
    }

    /// Walks packed bytes `skip..skip + len` of copies of the plan that lie `stride` apart from `origin` on.
    pub fn walk_copies(&self, origin: isize, stride: isize, skip: usize, mut len: usize, sink: &mut impl Sink) {
        if len == 0 || self.size == 0 {
            return;
        }
        let (mut index, within) = if skip == 0 { (0, 0) } else { (skip / self.size, skip % self.size) };
        if within > 0 {
            let head = len.min(self.size - within);
            self.walk(nth(origin, index, stride), within, head, sink);
            (index, len) = (index + 1, len - head);
        }
        let (whole, tail) = (len / self.size, len % self.size);
        let first = nth(origin, index, stride).wrapping_add(self.at);
        match &self.step {
            Step::Run => sink.runs(first, self.size, whole, stride),
            Step::Loop { stride: inner, body } if body.is_run() => {
                sink.columns(first.wrapping_add(body.at), body.size, (self.size / body.size, *inner), (whole, stride));
            }
            _ => (index..index + whole).for_each(|copy| self.walk(nth(origin, copy, stride), 0, self.size, sink)),
        }
        if tail > 0 {
            self.walk(nth(origin, index + whole, stride), 0, tail, sink);
        }
    }

    fn walk(&self, origin: isize, skip: usize, mut len: usize, sink: &mut impl Sink) {
        let origin = origin.wrapping_add(self.at);
        match &self.step {
            Step::Run => sink.run(origin.wrapping_add_unsigned(skip), len),
            Step::Loop { stride, body } => body.walk_copies(origin, *stride, skip, len, sink),
            Step::Places(places) => walk_places(places, self.size / places.len(), origin, skip, len, sink),
            Step::List(_) if self.depth > SHALLOW => self.walk_deep(origin, skip, len, sink),
            Step::List(parts) => {
                let first = if skip == 0 { 0 } else { parts.partition_point(|part| part.start <= skip) - 1 };
                let mut skip = skip - parts[first].start;
                for Part { plan, .. } in &parts[first..] {
                    let taken = len.min(plan.size - skip);
                    if plan.is_run() {
                        sink.run(origin.wrapping_add(plan.at).wrapping_add_unsigned(skip), taken);
                    } else {
                        plan.walk(origin, skip, taken, sink);
                    }
                    (skip, len) = (0, len - taken);
                    if len == 0 {
                        break;
                    }
                }
            }
        }
    }

    /// `origin` includes the plan's own displacement.
    #[cold]
    fn walk_deep(&self, origin: isize, skip: usize, len: usize, sink: &mut impl Sink) {
        let mut rest = vec![(self, origin, skip, len)];
        while let Some((plan, origin, skip, len)) = rest.pop() {
            let (inner, at, start) = match &plan.step {
                Step::Run | Step::Places(_) => unreachable!("runs are shallow"),
                Step::Loop { stride, body } => {
                    (&**body, nth(origin, skip / body.size, *stride), skip - skip % body.size)
                }
                Step::List(parts) => {
                    let part = &parts[parts.partition_point(|part| part.start <= skip) - 1];
                    (&part.plan, origin, part.start)
                }
            };
            let taken = len.min(start + inner.size - skip);
            if taken < len {
                rest.push((plan, origin, skip + taken, len - taken));
            }
            if inner.depth > SHALLOW {
                rest.push((inner, at.wrapping_add(inner.at), skip - start, taken));
            } else {
                inner.walk(at, skip - start, taken, sink);
            }
        }
    }
}

fn walk_places(places: &[isize], each: usize, origin: isize, skip: usize, mut len: usize, sink: &mut impl Sink) {
    let (mut places, within) = (&places[skip / each..], skip % each);
    if within > 0 {
        let head = len.min(each - within);
        sink.run(origin.wrapping_add(places[0]).wrapping_add_unsigned(within), head);
        (places, len) = (&places[1..], len - head);
    }
    let (whole, tail) = (len / each, len % each);
    sink.runs_at(origin, each, &places[..whole]);
    if tail > 0 {
        sink.run(origin.wrapping_add(places[whole]), tail);
    }
}

/// Joins plans one after another.
#[derive(Default)]
pub(crate) struct Sequence {
    parts: Vec<Part>,
    size: usize,
}

impl Sequence {
    pub fn reserve(&mut self, plans: usize) {
        self.parts.reserve(plans);
    }

    #[inline]
    pub fn push(&mut self, plan: Plan) {
        let start = self.size;
        self.size += plan.size;
        match self.parts.last_mut().map(|part| &mut part.plan) {
            _ if plan.size == 0 => {}
            Some(last) if last.is_run() && plan.is_run() && last.at.wrapping_add_unsigned(last.size) == plan.at => {
                last.size += plan.size;
            }
            _ => self.parts.push(Part { start, plan }),
        }
    }

    pub fn finish(mut self) -> Plan {
        if self.parts.len() < 2 {
            return self.parts.pop().map_or(Plan::run(0), |part| part.plan);
        }
        // Equal runs at equal distances are a loop, which packs faster and takes no room.
        let first = self.parts[0].plan.clone();
        let stride = self.parts[1].plan.at.wrapping_sub(first.at);
        let regular = |(index, Part { plan, .. }): (usize, &Part)| {
            plan.is_run() && plan.size == first.size && plan.at == nth(first.at, index, stride)
        };
        if self.parts.iter().enumerate().all(regular) {
            return first.repeated(self.parts.len(), stride);
        }
        let depth = 1 + self.parts.iter().map(|part| part.plan.depth).max().unwrap_or(0);
        Plan { at: 0, size: self.size, depth, step: Step::List(self.parts.into()) }
    }
}
