//! The copies that the Fortran libraries make of array sections.

/// A contiguous copy of an array section, which a request uses in its place.
pub struct Staged {
    start: extern "C" fn(usize),
    finish: extern "C" fn(usize),
    release: extern "C" fn(usize),
    state: usize,
    /// A request may be inspected many times, and the program may write the section after the first.
    finished: bool,
}

impl Staged {
    pub fn new([start, finish, release]: [extern "C" fn(usize); 3], state: usize) -> Self {
        Self { start, finish, release, state, finished: false }
    }

    pub fn start(&mut self) {
        self.finished = false;
        (self.start)(self.state);
    }

    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            (self.finish)(self.state);
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        (self.release)(self.state);
    }
}
