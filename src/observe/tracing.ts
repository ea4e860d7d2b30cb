import { tracingChannel } from 'node:diagnostics_channel'

export interface LoadTrace {
  cache: string
  keys: string[]
}

const channel = tracingChannel<unknown, LoadTrace>('redis-breakwater.load')
const parts = [channel.start, channel.end, channel.asyncStart, channel.asyncEnd, channel.error]

export function isTracing(): boolean {
  return parts.some((part) => part.hasSubscribers)
}

export function traceLoad<T>(context: LoadTrace, load: () => Promise<T>): Promise<T> {
  return channel.tracePromise(load, context) as Promise<T>
}
