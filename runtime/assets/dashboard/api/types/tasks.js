// The replies about tasks, and about what holds or tracks them.
// runtime/src/admin/types describes each field. Only the fields that the dashboard uses are here.

/** @import { LogLine } from "./host.js" */

/** @typedef {{since: string, until: string, cause: string}} Gap */

/** @typedef {{tasks: Task[], total: number, record: string, gaps: Gap[]}} Tasks */

/**
 * @typedef {object} Task
 * @property {string} id
 * @property {string | null} partner
 * @property {string} state
 * @property {string | null} reason
 * @property {string | null} waitReason
 * @property {string | null} nextRunAt
 * @property {number} attempts
 * @property {string | null} taskType
 * @property {string | null} route
 * @property {string | null} plugin
 * @property {string | null} pluginDigest
 * @property {Record<string, string>} labels
 * @property {string | null} letterId
 * @property {string | null} trackerId
 * @property {string | null} archiveFile
 * @property {string} createdAt
 * @property {string} updatedAt
 */

/** @typedef {Task & {events: TaskEvent[], logs: LogLine[], gaps: Gap[]}} Timeline */

/**
 * @typedef {object} TaskEvent
 * @property {string} kind
 * @property {string} at
 * @property {number} times
 * @property {string} lastAt
 * @property {number | null} attempt
 * @property {number | null} durationMs
 * @property {string | null} pluginDigest
 * @property {string | null} category
 * @property {string | null} code
 * @property {string | null} reason
 * @property {string | null} waitReason
 * @property {string | null} nextRunAt
 * @property {string | null} by
 */

/** @typedef {{waiting: WaitingGroup[], total: number, record: string, gaps: Gap[]}} Waiting */

/**
 * @typedef {object} WaitingGroup
 * @property {string | null} partner
 * @property {string} state
 * @property {string} waitReason
 * @property {number} count
 * @property {number} overdue
 * @property {string} since
 * @property {string | null} nextRunAt
 */

/** @typedef {{minutes: Minute[], gaps: Gap[]}} Counts */

/**
 * @typedef {object} Minute
 * @property {string} at
 * @property {number} done
 * @property {number} skipped
 * @property {number} duplicate
 * @property {number} forwarded
 * @property {number} held
 * @property {number} retried
 * @property {number} deadLettered
 * @property {number} archived
 */

/** @typedef {{pauses: Hold[], breakers: Hold[], loads: LaneLoad[]}} Holds */

/**
 * @typedef {object} Hold
 * @property {string | null} route
 * @property {string | null} partner
 * @property {string} since
 * @property {string} reason
 * @property {string | null} by
 * @property {number | null} held
 */

/** @typedef {{route: string, partner: string | null, running: number, waiting: number, slow: boolean}} LaneLoad */

/** @typedef {{keys: BlockedKey[], total: number, standingBy: boolean}} Keys */

/**
 * @typedef {object} BlockedKey
 * @property {string} key
 * @property {string | null} partner
 * @property {string} since
 * @property {number} tasks
 * @property {string} taskId
 * @property {string | null} taskType
 * @property {string} reason
 * @property {string} dueAt
 * @property {Record<string, string>} labels
 */

/** @typedef {{trackers: Tracker[], total: number}} Trackers */

/**
 * @typedef {object} Tracker
 * @property {string} id
 * @property {string} queue
 * @property {string} taskType
 * @property {string | null} partner
 * @property {string[]} key
 * @property {string} status
 * @property {string | null} stage
 * @property {boolean} stuck
 * @property {string | null} taskId
 * @property {number} attempts
 * @property {number | null} durationMs
 * @property {string | null} lastError
 * @property {Record<string, string>} labels
 * @property {Record<string, string>} annotations
 * @property {string} createdAt
 * @property {string} updatedAt
 */

export {};
