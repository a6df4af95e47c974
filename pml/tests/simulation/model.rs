//! MPI's matching rules at their plainest: two lists, searched from the front.

use railmpi_pml::{ANY, Selector};

/// A receive or a message: its number in the test, its context, and its source and tag.
#[derive(Clone, Copy)]
pub struct Entry {
    pub number: usize,
    pub context: usize,
    pub selector: Selector,
}

impl Entry {
    fn accepts(&self, message: &Self) -> bool {
        let (wanted, label) = (self.selector, message.selector);
        self.context == message.context
            && [ANY, label.source].contains(&wanted.source)
            && [ANY, label.tag].contains(&wanted.tag)
    }
}

#[derive(Default)]
pub struct Matcher {
    pub posted: Vec<Entry>,
    pub unexpected: Vec<Entry>,
    pub retired: Vec<usize>,
}

impl Matcher {
    /// The receive that takes a message.
    pub fn arrive(&mut self, message: Entry) -> Option<usize> {
        let place = self.posted.iter().position(|receive| receive.accepts(&message));
        if place.is_none() && !self.retired.contains(&message.context) {
            self.unexpected.push(message);
        }
        place.map(|place| self.posted.remove(place).number)
    }

    /// The message that a receive would take.
    pub fn probe(&self, receive: Entry) -> Option<usize> {
        self.unexpected.iter().find(|message| receive.accepts(message)).map(|message| message.number)
    }

    pub fn claim(&mut self, receive: Entry) -> Option<usize> {
        self.probe(receive).inspect(|number| self.unexpected.retain(|message| message.number != *number))
    }

    pub fn retire(&mut self, context: usize) {
        self.retired.push(context);
        self.unexpected.retain(|message| message.context != context);
    }
}
