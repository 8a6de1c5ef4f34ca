//! The reasons for which a task is held. A held task goes to a wait queue, and spends no attempt.

/// The cause of a hold. Its text completes "the task was held: ...".
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum HoldReason {
    #[strum(to_string = "it is not due yet")]
    NotDue,
    /// The task's wait takes more than one wait queue, and some of the wait is left.
    #[strum(to_string = "its wait is not over")]
    WaitNotOver,
    #[strum(to_string = "its handler deferred it")]
    Deferred,
    #[strum(to_string = "it is paused")]
    Paused,
    #[strum(to_string = "its breaker is open")]
    BreakerOpen,
    /// The task did run, and failed while its lane's breaker was open.
    #[strum(to_string = "its breaker is open")]
    FailedWhileBreakerOpen,
    #[strum(to_string = "it is over its route's rate_limit")]
    RateLimited,
    #[strum(to_string = "its partner or route is slow, and has its share of the prefetch")]
    LaneCongested,
    #[strum(to_string = "its plugin had no free slot (limits.slot_wait)")]
    NoSlot,
    #[strum(to_string = "other tasks are using the memory for large bodies (limits.in_flight)")]
    NoMemory,
    #[strum(to_string = "its database had no free connection (limits.slot_wait)")]
    NoConnection,
    #[strum(to_string = "it and another task each waited for a database that the other had")]
    ConnectionDeadlock,
    #[strum(to_string = "an earlier task of its key has not finished")]
    KeyBlocked,
    #[strum(to_string = "its key is slow, and has more tasks than can wait in memory")]
    KeyCongested,
    #[strum(to_string = "another copy of it is running")]
    CopyRunning,
    #[strum(to_string = "it is tracked, and the store is unavailable")]
    StoreUnavailable,
    #[strum(to_string = "the host has run out of file descriptors")]
    NoFileDescriptors,
    #[strum(to_string = "the host has no resources left for a sandbox")]
    NoSandbox,
    #[strum(to_string = "other runs are using the memory for plugins (limits.plugin_memory)")]
    NoPluginMemory,
    #[strum(to_string = "an included file that may have its route cannot be used")]
    UnusableFile,
}
