//! What each kind of trouble means for messages, and what to do about it.

use crate::admin::types::Trouble;

pub const BROKER_LOST: Trouble = Trouble {
    impact: "no task runs, and unfinished tasks are delivered again when the broker is back",
    advice: "check RabbitMQ, the network and `broker.urls`; the host reconnects by itself",
};

pub const BROKER_BLOCKED: Trouble = Trouble {
    impact: "tasks that must publish, retry or fail cannot finish, and stay in their queues",
    advice: "give the broker memory or disk, or archive or purge dead letters",
};

pub const DRIFT: Trouble = Trouble {
    impact: "a queue is not as configured, so some of its messages are at risk",
    advice: "run `wharfage topology plan`, and apply the remedy that it gives",
};

pub const DEAD_LETTERS: Trouble = Trouble {
    impact: "these tasks have failed, and do not run again until someone retries them",
    advice: "read the failure groups, mend the cause, and then redrive or archive them",
};

pub const DEPTH_UNKNOWN: Trouble = Trouble {
    impact: "dead letters may be building up unseen",
    advice: "see the component `broker`",
};

pub const POLICY_LIMIT: Trouble = Trouble {
    impact: "the dead letters cannot be listed or retried, because a scan would discard them",
    advice: "take `delivery-limit` out of the policy, and run `wharfage dlq rescan`",
};

pub const LOADING: Trouble = Trouble {
    impact: "messages wait in their queues until the plugins are loaded",
    advice: "wait; the first compile of a large plugin can take minutes",
};

pub const NOT_RELOADED: Trouble = Trouble {
    impact: "tasks run with the configuration and plugins that were in effect before",
    advice: "mend the cause, or restart the host if the change needs that",
};

pub const UNUSABLE_FILE: Trouble = Trouble {
    impact: "the tasks of an included file are held, and spend no attempts",
    advice: "mend the cause or take the file away; `wharfage check` lists every error in the files",
};

pub const COMPILING: Trouble = Trouble {
    impact: "an included file takes effect only when its plugin is ready",
    advice: "wait; the first compile of a large plugin can take minutes",
};

pub const PLUGIN_MEMORY: Trouble = Trouble {
    impact: "tasks that need much memory wait their turn, and spend no attempts",
    advice: "raise `limits.plugin_memory`, add a replica, or \
         lower the `concurrency` of large plugins",
};

pub const CERTIFICATE: Trouble = Trouble {
    impact: "tasks are not affected, but callers refuse a certificate that has expired",
    advice: "renew the files in `admin.tls`; the host takes them up by itself",
};

pub const ORDER_LOST: Trouble = Trouble {
    impact: "tasks that share a key can run out of order",
    advice: "stop the other consumer",
};

pub const RELEASE_NOT_SERVING: Trouble = Trouble {
    impact: "this replica runs tasks on an earlier version than the released one",
    advice: "roll the release back, or promote a version that loads",
};

pub const SHORTAGE: Trouble = Trouble {
    impact: "some tasks are held, and spend no attempts",
    advice: "give the host more memory or file descriptors, or lower the concurrency of its plugins",
};

pub const DATABASE: Trouble = Trouble {
    impact: "tasks that use the database fail, and are retried",
    advice: "check the database, and its `url`",
};

pub const NOT_CONSUMING: Trouble = Trouble {
    impact: "a queue's messages wait, unless another replica consumes it",
    advice: "see the component `broker`, and the host's log",
};

pub const STORE: Trouble = Trouble {
    impact: "tasks that need trackers, keys or order are held, others run, and history has a gap",
    advice: "check the database in `store.url`, and its disk; no message is lost meanwhile",
};

pub const HISTORY_DROPPED: Trouble = Trouble {
    impact: "tasks run as usual, but history has a gap",
    advice: "record fewer tasks with `history.record`, or give the store a faster disk",
};

pub const ARCHIVE: Trouble = Trouble {
    impact: "expired letters stay on the broker, and no letter can be archived or edited",
    advice: "make `archive.path` writable: check its disk, or its bucket and `archive.s3`",
};

pub const ARCHIVE_QUEUE: Trouble = Trouble {
    impact: "expired letters stay on the broker, and are not written to files",
    advice: "see the component `broker`, and mend the archive queue if that is healthy",
};

pub const MAIL: Trouble = Trouble {
    impact: "alert mail may not arrive, and tasks that send mail fail and are retried",
    advice: "check the mail server, and run `wharfage alerts test`",
};

pub const CHANNELS: Trouble = Trouble {
    impact: "tasks are not affected, but nobody may hear of their problems",
    advice: "check the channel, and run `wharfage alerts test`; the host keeps trying",
};

pub const SERVICES: Trouble = Trouble {
    impact: "the service was restarted, so its work was delayed and no message was lost",
    advice: "report the panic in the host's log as a bug",
};

pub const SOURCES: Trouble = Trouble {
    impact: "some messages are not reaching their queues yet",
    advice: "run `wharfage sources`, and mend the cause that it gives",
};
