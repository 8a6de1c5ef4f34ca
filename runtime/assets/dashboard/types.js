// The shapes of the admin API's replies, as far as the dashboard reads them.
// This file holds only types, so the browser never loads it.

/**
 * The signed-in caller, and the queues that the caller may see.
 * @typedef {object} Session
 * @property {{name: string, role: string, partner: string | null}} caller
 * @property {Queue[]} queues
 */

/**
 * A configured work queue.
 * @typedef {object} Queue
 * @property {string} name
 * @property {boolean} tracked
 * @property {boolean} consumed
 * @property {boolean} ordered
 * @property {boolean} hasSources
 * @property {string[]} routes
 */

/**
 * A key of an ordered queue whose first task is in a wait queue.
 * @typedef {object} BlockedKey
 * @property {string} key
 * @property {string | null} partner
 * @property {string} since
 * @property {number} tasks
 * @property {string} taskId This and the reason are the first task's.
 * @property {string} reason
 */

/**
 * A Kafka or Event Hubs source.
 * @typedef {object} Source
 * @property {string} name
 * @property {string} queue
 * @property {string[]} topics
 * @property {string} group
 * @property {number | null} lag This is null while the lag is not known.
 * @property {{topic: string, partition: number, offset: number, lag: number}[]} partitions
 * @property {number} assignedHere
 * @property {string[]} problems
 */

/**
 * A message that the host publishes at set times.
 * @typedef {object} Schedule
 * @property {string} name
 * @property {string} queue
 * @property {string} cron
 * @property {string} timeZone
 * @property {string | null} nextAt
 * @property {string[]} problems
 */

/** @typedef {"healthy" | "degraded" | "unhealthy"} Status */

/**
 * The health of one component of the host.
 * @typedef {{status: Status, message: string}} Component
 */

/**
 * The health of the whole host.
 * @typedef {object} Health
 * @property {Status} overall
 * @property {object} components
 * @property {Component & {queues: QueueHealth[]}} components.dlq
 * @property {Component & {drift: Drift[]}} components.broker
 * @property {Component} components.plugins
 * @property {Component} components.store
 * @property {Component} components.archive
 * @property {Component} components.mail
 */

/**
 * The health of one dead-letter queue.
 * @typedef {object} QueueHealth
 * @property {Status} status
 * @property {string} message
 * @property {string} workQueue
 * @property {string} queueName This is the name of the dead-letter queue.
 * @property {number | null} messageCount
 * @property {number} threshold The queue is degraded from this many letters.
 * @property {number} critical The queue is unhealthy from this many letters.
 * @property {number | null} retentionDays
 * @property {boolean} consumerEnabled
 */

/**
 * An argument of a queue on the broker that differs from the configuration.
 * @typedef {object} Drift
 * @property {string} queue
 * @property {string} argument
 * @property {string | null} wanted
 * @property {string | null} actual
 * @property {string} risk
 * @property {string} remedy
 */

/**
 * The figures for one work queue, its wait queues and its dead-letter queue.
 * @typedef {object} Stats
 * @property {QueueCounts} dlq
 * @property {QueueCounts | null} work
 * @property {{delayMs: number, messageCount: number}[]} waiting
 * @property {number | null} toArchive
 * @property {Record<string, number>} categories This counts the dead letters in each category.
 * @property {Record<string, number>} trackers This counts the trackers with each status.
 * @property {Sample[]} history
 * @property {string | null} warning
 */

/** @typedef {{messageCount: number, consumerCount: number}} QueueCounts */

/**
 * One point of the charts. `succeeded` and `failed` are running totals, and the rest are depths.
 * @typedef {object} Sample
 * @property {number} at
 * @property {number} ready
 * @property {number} waiting
 * @property {number} deadLetters
 * @property {number} succeeded
 * @property {number} failed
 */

/**
 * A dead letter. Its body is in `taskInfo` (as JSON), `bodyText` or `bodyBase64`.
 * @typedef {object} Letter
 * @property {string} id
 * @property {number | null} position
 * @property {unknown} taskInfo
 * @property {string | null} bodyText
 * @property {string | null} bodyBase64
 * @property {number} bodySize
 * @property {boolean} bodyTruncated
 * @property {string} errorMessage
 * @property {number} retryCount
 * @property {string | null} enqueuedAt
 * @property {string} category
 * @property {string} severity
 * @property {string | null} code
 * @property {string | null} taskType
 * @property {string | null} partner
 * @property {string | null} route
 * @property {string | null} plugin
 * @property {Record<string, unknown>} headers
 * @property {Record<string, unknown>} properties
 */

/**
 * What the `process` action did with a queue's dead letters, or would do after a dry run.
 * @typedef {object} ProcessResult
 * @property {string} message
 * @property {number} retriedCount
 * @property {number} archivedCount
 * @property {number} keptCount
 * @property {Record<string, {retry: number, archive: number, keep: number}>} actions This has the
 *   counts for each category.
 */

/**
 * A group of dead letters that failed in the same way.
 * @typedef {object} Group
 * @property {string} id
 * @property {number} count
 * @property {string | null} taskType
 * @property {string | null} partner
 * @property {string} category
 * @property {string} pattern
 * @property {string | null} plugin
 * @property {string | null} code
 * @property {string | null} firstSeen
 * @property {string | null} lastSeen
 * @property {string} trend
 * @property {number[]} hourly
 * @property {Letter} example
 */

/**
 * A job that sends dead letters back to their work queue at a limited rate.
 * @typedef {object} RedriveJob
 * @property {string} id
 * @property {string} state
 * @property {string | null} note
 * @property {string} selection
 * @property {string} rate
 * @property {number} total
 * @property {number} succeeded
 * @property {number} failed
 * @property {number} skipped
 * @property {string} startedBy
 * @property {string} startedAt
 */

/**
 * The row that a tracked route keeps for one key.
 * @typedef {object} Tracker
 * @property {string} taskType
 * @property {string | null} partner
 * @property {string[]} key
 * @property {string} status
 * @property {boolean} stuck
 * @property {number} attempts
 * @property {string} updatedAt
 * @property {string | null} lastError
 */

/**
 * A pause or an open breaker. A route or a partner that is null means all of them.
 * @typedef {object} Hold
 * @property {string | null} route
 * @property {string | null} partner
 * @property {string} since
 * @property {string} reason
 * @property {string | null} by
 */

/**
 * The messages that one partner has in flight on one route of this replica.
 * @typedef {object} LaneLoad
 * @property {string} route
 * @property {string | null} partner
 * @property {number} running
 * @property {number} waiting
 * @property {boolean} slow
 */

/**
 * A plugin, with its versions.
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string | null} owner
 * @property {boolean} pinned
 * @property {string} message
 * @property {PluginVersion[]} versions
 * @property {(RunCounts & {percent: number, active: RunCounts}) | null} canary
 */

/**
 * One version of a plugin.
 * @typedef {object} PluginVersion
 * @property {string} version
 * @property {string | null} role The roles are "active", "canary" and "previous".
 * @property {string | null} uploadedBy
 * @property {string | null} uploadedAt
 */

/** @typedef {{runs: number, failures: number}} RunCounts */

/**
 * The result of trying a version of a plugin on dead letters.
 * @typedef {object} TrialResult
 * @property {string} message
 * @property {{count: number, category: string | null, pattern: string}[]} groups
 */

/**
 * A line that a plugin has logged.
 * @typedef {object} LogLine
 * @property {string} at
 * @property {string} level
 * @property {string} plugin
 * @property {string | null} partner
 * @property {string} task
 * @property {string} text
 */

/**
 * A change that the audit log has recorded.
 * @typedef {object} AuditEntry
 * @property {string} at
 * @property {string} actor
 * @property {string} action
 * @property {string | null} queue
 * @property {number} count
 * @property {string} detail
 */

export {};
