//! Notes: a few bytes about a message, which go ahead of it where no receive of the program can match them.
//!
//! Only processes whose modex says that they read notes get any. Both take the peer's one lane, so a note has arrived
//! by the time its message has.

use railmpi_pml::{Mode, Selector};

use crate::comm::{Owner, TrafficClass};
use crate::owned::Owned;
use crate::{Comm, Rank, Request, Tag};

/// What is read of a note, whatever a peer sends.
const LONGEST: usize = 40;

impl Comm {
    /// Sends a note about the message that is sent next. Whatever fails here, the send of that message reports.
    pub fn send_type_note(&self, note: Vec<u8>, to: Rank, tag: Tag) {
        let (mpi, Ok(Some(to))) = (self.mpi(), self.destination(to, tag)) else { return };
        if !self.is_revoked() && self.peer_at(to as i32).is_some_and(|peer| mpi.reads_notes(peer)) {
            let source = TrafficClass::NOTES.source(self.rank() as i32);
            let (context, address) = (self.context(Owner::Library), self.library_address(to, source, tag));
            let send = |note| Ok(Request::from(mpi.driver.send(context, address, note, Mode::NONBLOCKING)?));
            _ = Owned::start(mpi, note, send);
        }
    }

    /// The oldest note that has come from a rank about a message with this tag.
    pub fn take_type_note(&self, from: Rank, tag: Tag) -> Option<Vec<u8>> {
        let (mpi, wanted) = (self.mpi(), Selector { source: TrafficClass::NOTES.source(from.0), tag: tag.0 });
        let note = mpi.engine().claim(self.context(Owner::Library), wanted)?;
        let room = vec![0; note.summary().len.min(LONGEST)];
        let mut arriving =
            Owned::start(mpi, room, |into| Ok(Request::Message(mpi.driver.recv_message(note, into)))).ok()?;
        Some(mpi.wait("MPI_Recv", || arriving.try_finish()).1)
    }
}
