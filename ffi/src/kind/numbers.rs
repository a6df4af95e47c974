//! Counts, ranks, tags and enumerations.

#![allow(unsafe_op_in_unsafe_fn, reason = "each store passes the program's promise straight on")]

use railmpi_mpi::{Assertions, Class, Error, Likeness, Rank, Result, Root, Tag, bail, ensure};

use super::{kind, put};
use crate::abi::{Abi, Combiner, ThreadLevel};

kind!(int: i32 {
    pub fn load<A>(raw: i32) -> Result<i32> {
        Ok(raw)
    }
    pub unsafe fn store<A>(at: *mut i32, value: impl Into<Option<i32>>) -> Result<()> {
        value.into().map_or(Ok(()), |value| put(at, value))
    }
});

kind!(double: f64 {});

kind!(triple: [i32; 3] {
    pub fn load<A>(raw: [i32; 3]) -> Result<[i32; 3]> {
        Ok(raw)
    }
});

kind!(wide: i64 {
    pub fn load<A>(raw: i64) -> Result<i64> {
        Ok(raw)
    }
    pub unsafe fn store<A>(at: *mut i64, value: i64) -> Result<()> {
        put(at, value)
    }
});

kind!(narrow: i32 {
    pub fn load<A>(raw: i32) -> Result<i64> {
        Ok(raw.into())
    }
    pub unsafe fn store<A>(at: *mut i32, value: i64) -> Result<()> {
        let Ok(value) = value.try_into() else { bail!(ValueTooLarge, "{value} needs the large-count form of this call") };
        put(at, value)
    }
});

#[cold]
fn negative(class: Class, number: i64) -> Error {
    Error::new(class, format_args!("a count of {number} is negative"))
}

kind!(length: i32 {
    pub fn load<A>(raw: i32) -> Result<usize> {
        usize::try_from(raw).map_err(|_| negative(Class::Arg, raw.into()))
    }
});

kind!(count: i32 {
    pub fn load<A>(raw: i32) -> Result<usize> {
        large_count::load::<A>(raw.into())
    }
});

kind!(large_count: i64 {
    pub fn load<A>(raw: i64) -> Result<usize> {
        usize::try_from(raw).map_err(|_| negative(Class::Count, raw))
    }
});

kind!(logical: i32 {
    pub fn load<A>(raw: i32) -> Result<bool> {
        Ok(raw != 0)
    }
    pub unsafe fn store<A>(at: *mut i32, value: bool) -> Result<()> {
        put(at, value.into())
    }
});

kind!(maybe: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<Option<usize>> {
        ensure!(raw >= 0 || raw == A::UNDEFINED, Arg, "{raw} is negative, and is not MPI_UNDEFINED");
        Ok(raw.try_into().ok())
    }
    pub unsafe fn store<A: Abi>(at: *mut i32, value: impl Into<Option<usize>>) -> Result<()> {
        put(at, value.into().and_then(|value| value.try_into().ok()).unwrap_or(A::UNDEFINED))
    }
});

kind!(large_maybe: i64 {
    pub unsafe fn store<A: Abi>(at: *mut i64, value: impl Into<Option<usize>>) -> Result<()> {
        put(at, value.into().and_then(|value| value.try_into().ok()).unwrap_or(A::UNDEFINED.into()))
    }
});

kind!(rank: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<Rank> {
        match raw {
            0.. => Ok(Rank(raw)),
            _ if raw == A::ANY_SOURCE => Ok(Rank::ANY),
            _ if raw == A::PROC_NULL => Ok(Rank::NULL),
            _ => bail!(Rank, "rank {raw} is negative"),
        }
    }
    pub fn encode<A: Abi>(rank: Rank) -> i32 {
        match rank {
            Rank::ANY => A::ANY_SOURCE,
            Rank::NULL => A::PROC_NULL,
            Rank(raw) => raw,
        }
    }
    pub unsafe fn store<A: Abi>(at: *mut i32, value: Rank) -> Result<()> {
        put(at, encode::<A>(value))
    }
});

kind!(maybe_rank: i32 {
    pub unsafe fn store<A: Abi>(at: *mut i32, value: Option<Rank>) -> Result<()> {
        put(at, value.map_or(A::UNDEFINED, rank::encode::<A>))
    }
});

kind!(root: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<Root> {
        match raw {
            0.. => Ok(Root::Remote(raw as usize)),
            _ if raw == A::ROOT => Ok(Root::Me),
            _ if raw == A::PROC_NULL => Ok(Root::Bystander),
            _ => bail!(Root, "root {raw} is negative"),
        }
    }
});

kind!(tag: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<Tag> {
        ensure!(raw >= 0 || raw == A::ANY_TAG, Tag, "tag {raw} is negative");
        Ok(if raw < 0 { Tag::ANY } else { Tag(raw) })
    }
});

kind!(thread_level: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<ThreadLevel> {
        // The standard asks for the nearest level, not for an error.
        Ok(A::decode_thread_level(raw).unwrap_or(if raw < A::THREAD_SINGLE { ThreadLevel::Single } else { ThreadLevel::Multiple }))
    }
    pub unsafe fn store<A: Abi>(at: *mut i32, value: ThreadLevel) -> Result<()> {
        put(at, A::encode_thread_level(value))
    }
});

kind!(likeness: i32 {
    pub unsafe fn store<A: Abi>(at: *mut i32, value: Likeness) -> Result<()> {
        put(at, A::encode_likeness(value))
    }
});

kind!(combiner: i32 {
    pub unsafe fn store<A: Abi>(at: *mut i32, value: Combiner) -> Result<()> {
        put(at, A::encode_combiner(value))
    }
});

kind!(assertions: i32 {
    pub fn load<A: Abi>(raw: i32) -> Result<Assertions> {
        let known = A::MODE_NOCHECK | A::MODE_NOPRECEDE | A::MODE_NOPUT | A::MODE_NOSTORE | A::MODE_NOSUCCEED;
        ensure!(raw & !known == 0, Assert, "{raw} is not made of assertions for windows");
        let flags = [(A::MODE_NOCHECK, Assertions::NO_CHECK), (A::MODE_NOSUCCEED, Assertions::NO_SUCCEED)];
        Ok(flags.into_iter().filter(|(bit, _)| raw & bit != 0).map(|(_, flag)| flag).collect())
    }
});
