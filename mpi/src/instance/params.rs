//! The parameters of the MPI layer, and the list of all.

use railmpi_btl_api::{Kind, Param, Plugin};

pub(super) static BTL: Param = Param::new(
    "btl",
    Kind::Text,
    "",
    "The transports that may be used, such as `self,tcp`, or after `^` those that may not. Each peer gets the best \
     one that reaches it.",
);

pub(super) static YIELD: Param = Param::new(
    "mpi_yield_when_idle",
    Kind::Tristate,
    "auto",
    "Whether a waiting rank gives up its core at once. With auto it does when ranks outnumber the cores.",
);

pub(super) static SLEEP_AFTER: Param = Param::new(
    "mpi_sleep_after_us",
    Kind::Number(0, 1 << 40),
    "2000",
    "The microseconds for which a waiting rank yields before it sleeps in the kernel.",
);

pub(super) static PROGRESS_THREAD: Param = Param::new(
    "mpi_progress_thread",
    Kind::Tristate,
    "auto",
    "Whether a thread advances transfers, nonblocking collectives, windows and new connections while the program \
     computes. With auto it steps in once the program has been outside MPI for a millisecond. With true it always \
     works, and the program pays for a lock in every call.",
);

pub(super) static HANG_REPORT: Param = Param::new(
    "mpi_hang_report_seconds",
    Kind::Number(0, 1 << 30),
    "0",
    "A rank that has waited this long prints what it is waiting for. With 0 it never does.",
);

pub(super) static SHOW_UNMATCHED: Param = Param::new(
    "mpi_show_unmatched",
    Kind::Switch,
    "false",
    "Whether MPI_Finalize lists the messages that were never received.",
);

pub(super) static SHOW_TRAFFIC: Param = Param::new(
    "mpi_show_traffic",
    Kind::Switch,
    "false",
    "Whether MPI_Finalize lists the rails used for each peer, with the messages and bytes of each protocol.",
);

pub(super) static FT_ENABLE: Param = Param::new(
    "mpi_ft_enable",
    Kind::Switch,
    "false",
    "Whether the job goes on when a rank dies, and calls that need that rank return MPIX_ERR_PROC_FAILED. `mpiexec \
     --with-ft ulfm` sets it.",
);

pub(super) static FT_PATIENCE: Param = Param::new(
    "mpi_ft_patience_seconds",
    Kind::Number(1, 1 << 30),
    "90",
    "With mpi_ft_enable, how long a peer may be out of reach without being declared dead. After that the job ends.",
);

pub(super) static PROFILE: Param = Param::new(
    "mpi_profile",
    Kind::Text,
    "",
    "With on, MPI_Finalize prints where the time went. Instead it may list files, whose names end in .html, .json or \
     .trace, to write besides.",
);

pub(super) static CHECK: Param = Param::new(
    "mpi_check",
    Kind::Choice(&["off", "on", "leaks"]),
    "off",
    "Whether to look for mistakes that work by luck. With leaks it also lists the handles that were never freed.",
);

/// Every parameter of a build with these plugins.
pub fn all_params(plugins: &[Plugin]) -> Vec<&'static Param> {
    let own = [
        &BTL,
        &YIELD,
        &SLEEP_AFTER,
        &PROGRESS_THREAD,
        &HANG_REPORT,
        &SHOW_UNMATCHED,
        &SHOW_TRAFFIC,
        &FT_ENABLE,
        &FT_PATIENCE,
        &PROFILE,
        &CHECK,
    ];
    let layers = [railmpi_pml::PARAMS, railmpi_collectives::PARAMS, railmpi_btl_api::registration::PARAMS].into_iter();
    own.into_iter().chain(layers.chain(plugins.iter().map(|plugin| plugin.params)).flatten().copied()).collect()
}
