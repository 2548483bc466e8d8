// What /status and /history serve. Only the type checker reads this file.

/** @typedef {{kind: string, subject: string, detail: string, since: string, until: ?string, outcome?: string}} Incident */
/** @typedef {{credential: string, name: string, currency: string, max: string, used: string, left: string}} Cap */
/** @typedef {{last_minute: number, last_hour: number, queued: number, longest_wait_seconds: number}} Spend */
/** @typedef {{used: number, max: number, time: string}} Quota */
/** @typedef {{restarts: number, last_cause: string, last_time: string, failed: boolean}} Crashes */
/** @typedef {{id: string, owner: string, symbol: string, side: string, cause: string, since: string}} Order */
/** @typedef {{times: number[], used: Record<string, (?number)[]>}} History */

/**
 * @typedef {object} Limit
 * @property {number} max
 * @property {number} window_seconds
 * @property {number} used
 * @property {number} left
 * @property {number} other_processes
 * @property {number} ended_processes
 * @property {number} outsiders
 * @property {Record<string, Spend>} spenders
 * @property {number} queued
 * @property {number} permits
 * @property {number} mean_wait_seconds
 * @property {number} longest_wait_seconds
 */

/**
 * @typedef {object} Feed
 * @property {string} channel
 * @property {string} symbol
 * @property {string} state
 * @property {?number} age_seconds
 * @property {?number} lag_seconds
 * @property {number} rate
 * @property {number} gaps
 * @property {?string} error
 */

/**
 * @typedef {object} Venue
 * @property {Record<string, Limit>} limits
 * @property {boolean} dry_run
 * @property {boolean} read_only
 * @property {Record<string, Record<string, number>>} refusals
 * @property {Cap[]} caps
 * @property {Feed[]} feeds
 * @property {{by_cause: Record<string, number>, by_hour: number[][]}} disconnects
 * @property {Order[]} unknown_orders
 */

/**
 * @typedef {object} Status
 * @property {string} time
 * @property {string} started
 * @property {Incident[]} problems
 * @property {Incident[]} recent
 * @property {Record<string, Venue>} venues
 * @property {Record<string, Quota>} quotas
 * @property {string[]} actors
 * @property {Record<string, Crashes>} crashes
 */

export {};
