// The replies about dead letters, redrives and the archive.
// runtime/src/admin/types describes each field. Only the fields that the dashboard uses are here.

/** @import { Subject } from "./host.js" */

/**
 * @typedef {object} Letters
 * @property {Letter[]} messages
 * @property {number} total
 * @property {boolean} totalIsEstimate
 * @property {boolean} byWords
 * @property {string | null} asOf
 * @property {string | null} warning
 */

/**
 * @typedef {object} Letter
 * @property {string} id
 * @property {number | null} position
 * @property {string} group
 * @property {string | null} taskId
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
 * @property {string | null} pluginDigest
 * @property {Record<string, string>} labels
 * @property {Record<string, unknown> | null} headers
 */

/**
 * @typedef {object} Groups
 * @property {Group[]} groups
 * @property {number} total
 * @property {boolean} byWords
 * @property {string | null} asOf
 * @property {string | null} warning
 */

/**
 * @typedef {object} Group
 * @property {string} id
 * @property {string} name
 * @property {number} count
 * @property {string | null} taskType
 * @property {string | null} partner
 * @property {string | null} plugin
 * @property {string} category
 * @property {string | null} code
 * @property {{pattern: string, count: number}[]} reasons
 * @property {number} reasonCount
 * @property {number} sampled
 * @property {string | null} firstSeen
 * @property {string | null} lastSeen
 * @property {string} trend
 * @property {number[]} hourly
 * @property {Letter} example
 */

/** @typedef {{count: number, description: string, preview: string}} Preview */

/** @typedef {{id: string, partner: string | null, retriedAt: string}} RetriedTask */

/** @typedef {{message: string, retriedCount?: number, missing?: string[], tasks: RetriedTask[]}} Retried */

/**
 * @typedef {object} Processed
 * @property {string} message
 * @property {string} preview
 * @property {number} retriedCount
 * @property {number} archivedCount
 * @property {number} keptCount
 * @property {Record<string, {retry: number, archive: number, keep: number}>} actions
 */

/**
 * @typedef {object} Redrive
 * @property {string} id
 * @property {string} outcome
 * @property {string | null} note
 * @property {string} selection
 * @property {Subject[]} about
 * @property {string | null} partner
 * @property {string} rate
 * @property {number} total
 * @property {number} pending
 * @property {number} underWay
 * @property {number} succeeded
 * @property {number} failed
 * @property {number} skipped
 * @property {string} startedBy
 * @property {string} startedAt
 * @property {string} message
 */

/** @typedef {{files: ArchiveEntry[], next: string | null, warning: string | null}} Archive */

/**
 * @typedef {object} ArchiveEntry
 * @property {string} file
 * @property {string | null} archivedAt
 * @property {string | null} queue
 * @property {string | null} taskType
 * @property {string | null} partner
 * @property {string | null} category
 * @property {string | null} reason
 * @property {string | null} taskId
 * @property {Record<string, string>} labels
 */

/** @typedef {{file: string, archivedAt: string | null, queue: string | null, letter: Letter}} ArchivedLetter */

export {};
