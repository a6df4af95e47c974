//! The fast path of a blocking receive: one that is first in line, and gets an eager message soon, needs no request.
//!
//! It is posted, as any other, before an event that it cannot take is handled.

use std::mem::ManuallyDrop;

use railmpi_btl_api::host::processor;
use railmpi_datatype::Buffer;

use crate::event::as_eager;
use crate::message::Payload;
use crate::{Context, Engine, Message, RequestId, Selector, Summary, wire};

/// What has become of a blocking receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Received {
    /// This message is in its buffer.
    Done(Summary),
    /// It completes with this request.
    Pending(RequestId),
}

impl Engine {
    /// Starts a receive, and polls for its message up to so many times. `into` makes its buffer, which then need not
    /// pass through memory. With `None` the context has no fast path, and nothing has happened.
    #[inline(always)]
    pub fn recv_now(
        &mut self,
        context: Context,
        wanted: Selector,
        into: impl Fn() -> Buffer,
        polls: u32,
    ) -> Option<Received> {
        self.end_burst();
        let queues = self.state.contexts.of(context);
        if queues.is_special {
            return None;
        } else if queues.unexpected.count() != 0 {
            return Some(self.recv_waiting(context, wanted, into()));
        }
        let is_next = queues.posted.count() == 0 && !self.state.has_work();
        if let Some(index) = self.rota.lone_turn().filter(|_| is_next)
            && let Some(rail) = self.rails.get_mut(index)
        {
            for _ in 0..polls {
                let mut event = ManuallyDrop::new(rail.btl.poll());
                if let Some((lane, frame)) = as_eager(&rail.lanes, &event)
                    && let (envelope, credit) = wire::envelope(frame.head)
                    && let (label, len) = (Selector { source: envelope.source, tag: envelope.tag }, frame.body.len())
                    && envelope.context == context.id()
                    && wanted.accepts(label)
                    && len <= into().len()
                {
                    into().unpack(0, frame.body);
                    self.state.take_credit(lane, credit);
                    self.state.return_credit(lane, len);
                    if self.state.has_work() {
                        self.pump();
                    }
                    return Some(Received::Done(Summary::new(label, len)));
                }
                if event.is_some() {
                    let id = self.state.post_aside(context, wanted, into());
                    if let Some(rest) = self.state.on_event_aside(&rail.lanes, &rail.paths, &mut event) {
                        self.follow_up(index, rest);
                    }
                    if self.state.has_work() {
                        self.pump();
                    }
                    return Some(Received::Pending(id));
                }
                processor::relax();
            }
        }
        Some(Received::Pending(self.state.post_aside(context, wanted, into())))
    }

    /// The same where messages wait already.
    #[inline(never)]
    fn recv_waiting(&mut self, context: Context, wanted: Selector, into: Buffer) -> Received {
        match self.take_unexpected(context, wanted) {
            Some(Message { payload: Payload::Tiny(bytes), sync: None, summary, .. }) if summary.len <= into.len() => {
                into.unpack(0, &bytes[..summary.len]);
                Received::Done(summary)
            }
            Some(message) => Received::Pending(self.recv_message(message, into)),
            None => Received::Pending(self.state.post_aside(context, wanted, into)),
        }
    }
}
