// The replies about plugins, their trials and their recorded runs.
// runtime/src/admin/types describes each field. Only the fields that the dashboard uses are here.

/** @typedef {{runs: number, failures: number}} Runs */

/**
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string | null} owner
 * @property {boolean} pinned
 * @property {number} revision
 * @property {string} active
 * @property {(Runs & {version: string, percent: number, active: Runs}) | null} canary
 * @property {string | null} rollbackTo
 * @property {Version[]} versions
 * @property {Release[]} releases
 * @property {string} message
 * @property {{capability: string, allows: string[]}[]} grants
 * @property {{timeoutMs: number, memoryBytes: number, concurrency: number, reuse: number}} limits
 * @property {string[]} settingNames
 * @property {string[]} secretNames
 * @property {{queue: string, name: string, taskType: string}[]} routes
 */

/**
 * @typedef {object} Version
 * @property {string} version
 * @property {string} name
 * @property {string} sha256
 * @property {string | null} role
 * @property {number | null} size
 * @property {string | null} uploadedBy
 * @property {string | null} uploadedAt
 * @property {Runs | null} recent
 * @property {boolean} failing
 */

/** @typedef {{at: string, by: string, action: string, name: string, summary: string}} Release */

/**
 * @typedef {object} Trial
 * @property {number} tried
 * @property {number} wouldSucceed
 * @property {number} wouldFail
 * @property {number} inconclusive
 * @property {boolean} incomplete
 * @property {{count: number, category: string | null, pattern: string, source: string}[]} groups
 * @property {string} message
 */

/** @typedef {{calls: Call[], log: {at: number, level: string, text: string}[], cutShort: boolean}} Recording */

/** @typedef {{ask: Record<string, any>, answer: string | Record<string, any> | null}} Call */

export {};
