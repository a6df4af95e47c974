//! Runs the ranks of a job as threads, for tests.
//!
//! A rank that waits has lent its buffers to the engine, and cannot be unwound. So after a failure the other threads
//! are left asleep, and own all that they use.

mod launcher;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use railmpi_btl_api::Settings;
use railmpi_mpi::{Mpi, Options};

use crate::job::take_part;
use crate::{Builder, Comm, Result};
use launcher::InMemory;

/// Runs `program` on this many ranks, each a thread of this process, and gives their results in order.
///
/// It needs no launcher, and takes no parameter from the environment.
///
/// ```
/// let sums = railmpi::test(4, |world| world.all_reduce_one(world.rank(), railmpi::Op::SUM));
/// assert_eq!(sums, [6; 4]);
/// ```
///
/// # Panics
/// A rank panics or returns an error, or is stuck after [30 seconds](Builder::test_limit). The message says which
/// rank, and what has happened to it or what it waits for.
#[track_caller]
pub fn test<T: Send + 'static>(ranks: usize, program: impl Fn(&Comm) -> Result<T> + Send + Sync + 'static) -> Vec<T> {
    Builder::new().test(ranks, program)
}

enum News<T> {
    Started(Arc<Mpi>),
    /// The program has returned, and the rank waits for the others.
    Returned(T),
    Left,
    Failed(String),
}

impl Builder {
    /// Does what [`test()`] does.
    #[track_caller]
    pub fn test<T: Send + 'static>(
        self,
        ranks: usize,
        program: impl Fn(&Comm) -> Result<T> + Send + Sync + 'static,
    ) -> Vec<T> {
        assert!(ranks > 0, "a job needs a rank");
        let (started, program, (sender, news)) = (Instant::now(), Arc::new(program), channel());
        for (rank, launcher) in InMemory::job(ranks.try_into().expect("so many threads cannot run")).enumerate() {
            let (builder, program, sender) = (self.clone(), Arc::clone(&program), sender.clone());
            let thread = std::thread::Builder::new().name(format!("rank {rank}"));
            thread.spawn(move || builder.be_rank(rank, launcher, &*program, &sender)).expect("cannot start a thread");
        }
        let (mut running, mut results): (Vec<_>, Vec<_>) = (0..ranks).map(|_| (None, None)).unzip();
        let mut left = 0;
        while left < ranks {
            match news.recv_timeout(self.test_limit.saturating_sub(started.elapsed())) {
                Ok((rank, News::Started(mpi))) => running[rank] = Some(mpi),
                Ok((rank, News::Returned(result))) => (running[rank], results[rank]) = (None, Some(result)),
                Ok((_, News::Left)) => left += 1,
                Ok((rank, News::Failed(message))) => panic!("rank {rank} of {ranks} has failed: {message}"),
                Err(_) => panic!("the job is stuck after {:?}{}", self.test_limit, describe_stuck(&running)),
            }
        }
        results.into_iter().flatten().collect()
    }

    fn be_rank<T>(
        &self,
        rank: usize,
        launcher: InMemory,
        program: &impl Fn(&Comm) -> Result<T>,
        sender: &Sender<(usize, News<T>)>,
    ) {
        // Nobody listens any more once the test has failed.
        let tell = |news| _ = sender.send((rank, news));
        let mut options = Options::new(self.plugins.clone(), Settings::default(), Box::new(launcher));
        options.fatal = stop_for_ever;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mpi = self.start(options)?;
            tell(News::Started(Arc::clone(&mpi)));
            take_part(&mpi, |world| program(world).map(|result| tell(News::Returned(result))))
        }));
        tell(match outcome {
            Ok(Ok(())) => News::Left,
            Ok(Err(error)) => News::Failed(error.to_string()),
            Err(panic) => News::Failed(text_of(&*panic).into()),
        });
    }
}

fn stop_for_ever(message: &str) -> ! {
    railmpi_runtime::tell(message);
    loop {
        std::thread::park();
    }
}

fn text_of(panic: &dyn Any) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it has panicked")
}

fn describe_stuck(running: &[Option<Arc<Mpi>>]) -> String {
    let line =
        |(rank, mpi): (usize, &Option<Arc<Mpi>>)| Some(format!("\nrank {rank} {}", mpi.as_ref()?.describe_wait()));
    running.iter().enumerate().filter_map(line).collect()
}
