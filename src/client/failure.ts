import { BreakwaterError, messageOf } from '../errors'

const SERVER_REPLY = /^[A-Z]{3,} /
const NOT_SERVING = /^(LOADING|BUSY|CLUSTERDOWN|MASTERDOWN|NOAUTH) /

/** Tells a server that refused one call from a server that is not there, or not serving anyone. */
export function redisFailure(error: unknown): BreakwaterError {
  if (error instanceof BreakwaterError) return error
  const message = messageOf(error)
  const refused = SERVER_REPLY.test(message) && !NOT_SERVING.test(message)
  return refused
    ? new BreakwaterError('REDIS_ERROR', message, error)
    : new BreakwaterError('REDIS_UNAVAILABLE', `Redis is unavailable: ${message}`, error)
}

/** We stopped waiting for this call, but the client may still deliver it. */
export class AbandonedCall extends BreakwaterError {
  constructor(
    outage: BreakwaterError,
    /** Resolves once the reply has come and the server is in use again. */
    readonly lateReply: () => Promise<unknown>,
  ) {
    super('REDIS_UNAVAILABLE', outage.message, outage.cause)
  }
}
