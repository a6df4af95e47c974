//! A thread for work that blocks in the kernel, such as the reads and writes of files. It starts with the first.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use async_task::Runnable;
use parking_lot::Mutex;
use railmpi_btl_api::Error;

use super::{Driver, Task, start_thread};

/// The thread ends when this is dropped.
#[derive(Default)]
pub(crate) struct Worker(Mutex<Option<Sender<Runnable>>>);

impl Worker {
    /// Has `work` done after all that was given before.
    pub fn run<T: Send + 'static>(
        &self,
        driver: &Arc<Driver>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Task<T>, Error> {
        let mut queue = self.0.lock();
        let queue = match &*queue {
            Some(queue) => queue.clone(),
            None => {
                let (driver, (sender, works)) = (Arc::clone(driver), channel::<Runnable>());
                start_thread("railmpi-files", move || {
                    super::task::IS_OURS.set(true);
                    for work in works {
                        work.run();
                        driver.summon();
                    }
                })?;
                queue.insert(sender).clone()
            }
        };
        let (runnable, task) = async_task::spawn(async { work() }, move |runnable| _ = queue.send(runnable));
        runnable.schedule();
        Ok(task)
    }
}
