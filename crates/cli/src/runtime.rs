//! Running a command's async work.

use crate::Failure;

/// Runs `work` on this thread. A blocking call that is stuck, such as a name look-up or a collector, does
/// not hold up the return.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::usage)?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
