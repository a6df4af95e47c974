//! Waiting for, testing and inspecting one, any, some or all of an array of requests.

use railmpi_mpi::{Class, Error, Lookup, Mpi, Result};

use super::requests::{Attempt, Found, Handle};
use crate::handler::Failure;
use crate::kind::Few;
use crate::kind::pointers::Ints;
use crate::kind::status::StatusRef;
use crate::state::mpi;

const LONG_SEARCH: usize = 16;

type Outcome<T = ()> = Result<T, Failure>;

/// What a call does about requests that are not settled, and then about those that are.
#[derive(Clone, Copy)]
enum Manner {
    Wait(&'static str),
    Test,
    /// Tests, and leaves them as they are.
    Inspect,
}

impl Manner {
    fn until<T>(self, mpi: &Mpi, mut check: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let check = || check().transpose();
        if let Self::Wait(call) = self { Some(mpi.wait(call, check)) } else { mpi.test(check) }.transpose()
    }

    #[inline(never)]
    fn conclude(self, mpi: &Mpi, request: &mut Handle, status: StatusRef) -> Outcome {
        match self {
            Self::Wait(call) => request.find(mpi)?.finish(mpi, call, request, status),
            Self::Test => request.find(mpi)?.finish(mpi, "MPI_Test", request, status),
            Self::Inspect => request.find(mpi)?.inspect(mpi, status),
        }
    }

    /// Concludes several requests. If any has failed, each status gets an error code; otherwise none is touched.
    fn conclude_each(
        self,
        mpi: &Mpi,
        requests: &mut [Handle],
        chosen: impl Iterator<Item = usize>,
        statuses: StatusRef,
    ) -> Outcome {
        let mut first_failure = None;
        for (place, index) in chosen.enumerate() {
            note(&mut first_failure, self.conclude(mpi, &mut requests[index], statuses.at(place)), statuses, place);
        }
        first_failure.map_or(Ok(()), Err)
    }
}

fn note(first_failure: &mut Option<Failure>, outcome: Outcome, statuses: StatusRef, place: usize) {
    if outcome.is_ok() && first_failure.is_none() {
        return;
    }
    statuses.at(place).set_error(outcome.as_ref().err().map(Failure::error));
    if let (None, Err(failure)) = (&first_failure, outcome) {
        (0..place).for_each(|earlier| statuses.at(earlier).set_error(None));
        let summary =
            Error::new(Class::InStatus, format_args!("the request of status {place} has failed: {}", failure.error()));
        *first_failure = Some(failure.replace(summary));
    }
}

fn all(manner: Manner, requests: &mut [Handle], statuses: StatusRef) -> Outcome<bool> {
    let (mpi, mut settled) = (mpi()?, 0);
    let check = || {
        while settled < requests.len() && requests[settled].find(mpi)?.is_settled(mpi) {
            settled += 1;
        }
        Ok((settled == requests.len()).then_some(()))
    };
    if manner.until(mpi, check)?.is_none() {
        return Ok(false);
    }
    manner.conclude_each(mpi, requests, 0..requests.len(), statuses).map(|()| true)
}

/// Lists up to `most` active requests that are settled, once there is one. An empty list means that none is active, and
/// `false` that a test has found none settled.
fn list_settled(manner: Manner, mpi: &Mpi, requests: &[Handle], most: usize, settled: &mut Few<usize>) -> Result<bool> {
    let first = requests.iter().position(|request| !request.is_null()).unwrap_or(requests.len());
    let alive = || requests.iter().enumerate().skip(first).filter(|(_, request)| !request.is_null());
    let listed = manner.until(mpi, || {
        // Taking in all that has arrived is cheaper than a long search after each arrival.
        let is_search_long = requests.len() - first > LONG_SEARCH
            && mpi.messages(|messages| matches!(requests[first].look_up(messages), Lookup::Pending(_)));
        if is_search_long {
            mpi.catch_up();
        }
        let (mut any_active, mut rest) = (false, alive());
        while settled.len() < most {
            // Plain requests that are under way, which most are, are passed over with one turn of the lock.
            let next = mpi.messages(|messages| {
                rest.find(|(_, request)| {
                    let is_under_way = matches!(request.look_up(messages), Lookup::Pending(_));
                    any_active |= is_under_way;
                    !is_under_way
                })
            });
            let Some((index, request)) = next else { break };
            let found: Found = request.find(mpi)?;
            any_active |= found.is_active();
            settled.extend((found.is_active() && found.is_settled(mpi)).then_some(index));
        }
        Ok((!settled.is_empty() || !any_active).then_some(()))
    });
    Ok(listed?.is_some())
}

fn any(
    manner: Manner,
    requests: &mut [Handle],
    index: &mut Option<usize>,
    flag: &mut bool,
    status: StatusRef,
) -> Outcome {
    let mpi = mpi()?;
    let mut settled = Few::new();
    if !list_settled(manner, mpi, requests, 1, &mut settled)? {
        return Ok(());
    }
    (*index, *flag) = (settled.first().copied(), true);
    manner.conclude(mpi, index.map_or(&mut { Handle::NULL }, |index| &mut requests[index]), status)
}

fn some(
    manner: Manner,
    requests: &mut [Handle],
    count: &mut Option<usize>,
    indices: Ints,
    statuses: StatusRef,
) -> Outcome {
    let mpi = mpi()?;
    // A caller that serves many requests wants all that have arrived, not the first alone.
    mpi.catch_up();
    let mut settled = Few::new();
    let is_listed = list_settled(manner, mpi, requests, usize::MAX, &mut settled)?;
    *count = Some(settled.len()).filter(|&len| len != 0 || !is_listed);
    settled.iter().enumerate().try_for_each(|(place, &index)| indices.write(place, index as i32))?;
    manner.conclude_each(mpi, requests, settled.iter().copied(), statuses)
}

/// Ends the first of some requests, as far as they need nothing unusual, and says how many.
#[inline(always)]
fn wait_for_plain(mpi: &Mpi, call: &'static str, requests: &mut [Handle], statuses: StatusRef) -> usize {
    let mut ended = 0;
    mpi.wait_messages(
        call,
        #[inline(always)]
        move |messages| {
            // Copies stay in registers, whatever is written to a status.
            let (rest, statuses) = (&mut requests[ended..], statuses.at(ended));
            let (mut count, mut attempt) = (0, Attempt::Ended);
            while let Some(request) = rest.get_mut(count) {
                attempt = request.try_end(messages, statuses.at(count));
                if attempt != Attempt::Ended {
                    break;
                }
                count += 1;
            }
            ended += count;
            (attempt != Attempt::NotYet).then_some(ended)
        },
    )
}

#[inline(always)]
pub fn wait(request: &mut Handle, status: StatusRef) -> Outcome {
    let mpi = mpi()?;
    let ended = request.may_be_plain() && wait_for_plain(mpi, "MPI_Wait", std::slice::from_mut(request), status) == 1;
    if ended { Ok(()) } else { Manner::Wait("MPI_Wait").conclude(mpi, request, status) }
}

#[inline(always)]
pub fn wait_all(requests: &mut [Handle], statuses: StatusRef) -> Outcome {
    let (mpi, mut first_failure, mut next) = (mpi()?, None, 0);
    loop {
        if first_failure.is_none() && requests.get(next).is_none_or(|request| request.may_be_plain()) {
            next += wait_for_plain(mpi, "MPI_Waitall", &mut requests[next..], statuses.at(next));
        }
        let Some(request) = requests.get_mut(next) else { return first_failure.map_or(Ok(()), Err) };
        note(&mut first_failure, Manner::Wait("MPI_Waitall").conclude(mpi, request, statuses.at(next)), statuses, next);
        next += 1;
    }
}

fn one(manner: Manner, request: &mut Handle, status: StatusRef) -> Outcome<bool> {
    let mpi = mpi()?;
    let found = request.find(mpi)?;
    match mpi.test(|| found.is_settled(mpi).then_some(())) {
        Some(()) => manner.conclude(mpi, request, status).map(|()| true),
        None => Ok(false),
    }
}

/// The fast path of a test that finds nothing, for plain requests. With `false` the general way must be asked.
#[inline(always)]
pub(super) fn is_in_vain(requests: impl IntoIterator<Item = Handle>) -> bool {
    let Some(mpi) = crate::state::started() else { return false };
    mpi.tests_in_vain(|messages| {
        let mut alive = requests.into_iter().filter(|request| !request.is_null());
        let is_under_way = |request: Handle| matches!(request.look_up(messages), Lookup::Pending(_));
        alive.next().is_some_and(is_under_way) && alive.all(is_under_way)
    })
}

pub fn test(request: &mut Handle, flag: &mut bool, status: StatusRef) -> Outcome {
    if is_in_vain([*request]) {
        *flag = false;
        return Ok(());
    }
    let outcome = one(Manner::Test, request, status);
    *flag = outcome.as_ref().map_or_else(|failure| failure.error().class() != Class::ProcFailedPending, |flag| *flag);
    outcome.map(drop)
}

pub fn inspect(mut request: Handle, status: StatusRef) -> Outcome<bool> {
    one(Manner::Inspect, &mut request, status)
}

/// Whether a wait would return at once, be it with an error.
pub fn is_complete<A: crate::abi::Abi>(request: Handle) -> i32 {
    crate::kind::status::with_scratch::<A, _>(|status| Ok(inspect(request, status).unwrap_or(true)))
        .map_or(1, i32::from)
}

pub fn test_all(requests: &mut [Handle], flag: &mut bool, statuses: StatusRef) -> Outcome {
    let outcome = if is_in_vain(requests.first().copied()) { Ok(false) } else { all(Manner::Test, requests, statuses) };
    *flag = !matches!(outcome, Ok(false));
    outcome.map(drop)
}

pub fn inspect_all(mut requests: Vec<Handle>, statuses: StatusRef) -> Outcome<bool> {
    all(Manner::Inspect, &mut requests, statuses)
}

pub fn wait_any(requests: &mut [Handle], index: &mut Option<usize>, status: StatusRef) -> Outcome {
    any(Manner::Wait("MPI_Waitany"), requests, index, &mut false, status)
}

pub fn test_any(requests: &mut [Handle], index: &mut Option<usize>, flag: &mut bool, status: StatusRef) -> Outcome {
    any(Manner::Test, requests, index, flag, status)
}

pub fn inspect_any(
    mut requests: Vec<Handle>,
    index: &mut Option<usize>,
    flag: &mut bool,
    status: StatusRef,
) -> Outcome {
    any(Manner::Inspect, &mut requests, index, flag, status)
}

pub fn wait_some(requests: &mut [Handle], count: &mut Option<usize>, indices: Ints, statuses: StatusRef) -> Outcome {
    some(Manner::Wait("MPI_Waitsome"), requests, count, indices, statuses)
}

pub fn test_some(requests: &mut [Handle], count: &mut Option<usize>, indices: Ints, statuses: StatusRef) -> Outcome {
    if is_in_vain(requests.iter().copied()) {
        *count = Some(0);
        return Ok(());
    }
    some(Manner::Test, requests, count, indices, statuses)
}

pub fn inspect_some(
    mut requests: Vec<Handle>,
    count: &mut Option<usize>,
    indices: Ints,
    statuses: StatusRef,
) -> Outcome {
    some(Manner::Inspect, &mut requests, count, indices, statuses)
}
