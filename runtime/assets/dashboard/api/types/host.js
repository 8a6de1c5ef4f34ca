// The replies about the host as a whole, and about its queues.
// runtime/src/admin/types describes each field. Only the fields that the dashboard uses are here.

/** @typedef {{name: string, role: "admin" | "viewer" | "partner", partner: string | null}} Caller */

/** @typedef {{caller: Caller, queues: Queue[]}} Queues */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {boolean} consumed
 * @property {boolean} tracked
 * @property {boolean} ordered
 * @property {boolean} hasSources
 * @property {boolean} hasPartners
 * @property {string[]} routes
 * @property {string[]} labels
 * @property {string[]} taskTypes
 */

/**
 * @typedef {object} Overview
 * @property {Problem[]} problems
 * @property {number} moreProblems
 * @property {QueueOverview[]} queues
 * @property {string | null} warning
 */

/**
 * @typedef {object} Problem
 * @property {string} id
 * @property {string} kind
 * @property {"critical" | "warning" | "notice"} severity
 * @property {string} title
 * @property {string} cause
 * @property {string} advice
 * @property {string | null} size
 * @property {string | null} since
 * @property {string | null} queue
 * @property {string | null} route
 * @property {string | null} partner
 * @property {string | null} plugin
 * @property {string | null} component
 * @property {string | null} group
 * @property {string | null} waitReason
 */

/** @typedef {"tasks" | "letters" | "redrives" | "holds" | "trackers" | "keys" | "logs"} Feature */

/**
 * @typedef {object} QueueOverview
 * @property {string} name
 * @property {number | null} ready
 * @property {number | null} consumers
 * @property {number | null} letters
 * @property {number | null} retrying
 * @property {number | null} held
 * @property {number | null} scheduled
 * @property {number | null} succeeded
 * @property {number | null} failed
 * @property {Record<Feature, boolean>} has
 */

/** @typedef {"healthy" | "degraded" | "unhealthy"} Status */

/**
 * @typedef {object} Component
 * @property {Status} status
 * @property {string} message
 * @property {string | null} impact
 * @property {string | null} advice
 * @property {string | null} since
 */

/**
 * @typedef {object} QueueLevel
 * @property {number | null} messageCount
 * @property {number} threshold
 * @property {number} critical
 * @property {number | null} retentionDays
 * @property {string} workQueue
 */

/**
 * @typedef {object} Drift
 * @property {string} queue
 * @property {string} argument
 * @property {string | null} wanted
 * @property {string | null} actual
 * @property {string} risk
 * @property {string} remedy
 */

/**
 * @typedef {object} Health
 * @property {Status} overall
 * @property {{dlq: {queues: (Component & QueueLevel)[]}, broker: Component & {drift: Drift[]}}} components
 */

/**
 * @typedef {object} Stats
 * @property {{messageCount: number}} dlq
 * @property {{messageCount: number, consumerCount: number} | null} work
 * @property {{delayMs: number, messageCount: number}[]} waiting
 * @property {number | null} toArchive
 * @property {Record<string, number>} categories
 * @property {Record<string, number>} trackers
 * @property {{at: number, ready: number, waiting: number, deadLetters: number}[]} history
 * @property {string | null} warning
 */

/** @typedef {{sources: Source[], schedules: Schedule[]}} Sources */

/**
 * @typedef {object} Source
 * @property {string} name
 * @property {string[]} topics
 * @property {string} group
 * @property {string} queue
 * @property {number | null} lag
 * @property {{topic: string, partition: number, offset: number, lag: number}[]} partitions
 * @property {number} assignedHere
 * @property {string[]} problems
 */

/**
 * @typedef {object} Schedule
 * @property {string} name
 * @property {string} cron
 * @property {string} timeZone
 * @property {string} queue
 * @property {string | null} nextAt
 * @property {string[]} problems
 */

/** @typedef {{lines: LogLine[], total: number, warning: string | null}} Logs */

/**
 * @typedef {object} LogLine
 * @property {string} at
 * @property {string} level
 * @property {string} plugin
 * @property {string | null} partner
 * @property {string} task
 * @property {string} text
 * @property {number | null} attempt
 * @property {string | null} queue
 * @property {string | null} taskType
 * @property {Record<string, string>} labels
 */

/** @typedef {{partner: string | null, taskType: string | null}} Subject */

/** @typedef {{entries: AuditEntry[]}} Audit */

/**
 * @typedef {object} AuditEntry
 * @property {string} at
 * @property {string} actor
 * @property {string} action
 * @property {string | null} queue
 * @property {string} summary
 * @property {Subject[]} about
 * @property {string} detail
 */

export {};
