import { performance } from 'node:perf_hooks'
import { invalid } from '../checks'
import { type Called, isRefusal } from '../defences/origin'
import { BreakwaterError } from '../errors'
import { idText } from '../ids'
import { isTracing, traceLoad } from '../observe/tracing'
import type { LoadContext, Loader } from './options'
import type { Parts } from './shared'
import { Timeouts } from './timeouts'

export interface Wanted<Id, V> {
  readonly key: string
  readonly id: Id
  /** The loader to use if this id is loaded by itself. */
  readonly load: Loader<Id, V> | undefined
}

/** An AbortController costs more than the rest of a load, so one is made only if the loader looks at its signal. */
class Context implements LoadContext {
  #controller: AbortController | undefined

  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    return this.#controller.signal
  }

  static abort(context: Context, reason: unknown): void {
    context.#controller ??= new AbortController()
    context.#controller.abort(reason)
  }
}

/** Looking at a revoked Proxy throws, which further on would leave the load's slot and lock held. */
function readable(error: unknown): unknown {
  try {
    isRefusal(error)
    return error
  } catch (unreadable) {
    return unreadable
  }
}

const about = (cache: string, wanted: { key: string }[]) => ({ cache, keys: wanted.map(({ key }) => key) })

/** Calls the user's loaders, with a time limit, and accounts for each call. */
export class Loading<Id, V> {
  private readonly timeouts: Timeouts

  constructor(private readonly parts: Parts<Id, V>) {
    this.timeouts = new Timeouts(parts.settings.loadTimeoutMs)
  }

  call(wanted: Wanted<Id, V>[], done: Called): void {
    const { shared, settings } = this.parts
    if (shared.closing.aborted) done(undefined, shared.closing.reason)
    else if (!isTracing()) this.run(wanted, done)
    else {
      const run = () =>
        new Promise<unknown[]>((resolve, reject) =>
          this.run(wanted, (rows, error) => (rows ? resolve(rows) : reject(error))),
        )
      traceLoad(about(settings.name, wanted), run).then(done, (error) => done(undefined, error))
    }
  }

  abortAll(reason: unknown): void {
    this.timeouts.expire(Infinity, reason)
  }

  private run(wanted: Wanted<Id, V>[], done: Called): void {
    const { id, load } = wanted[0]
    const isSingle = load !== undefined && wanted.length === 1
    const context = new Context()
    const startedAt = performance.now()
    let isOver = false
    this.parts.reporter.counters.loads++
    const end: Called = (rows, error) => {
      if (isOver) return
      isOver = true
      this.timeouts.cancel(timeout)
      this.account(wanted, performance.now() - startedAt, rows, error)
      done(rows, error)
    }
    const timeout = this.timeouts.add((closing) => {
      const reason = closing ?? this.tooSlow()
      end(undefined, reason)
      Context.abort(context, reason)
    }, startedAt)
    const fail = (error: unknown) => end(undefined, readable(error))
    try {
      const loading = Promise.resolve(isSingle ? load(id, context) : this.loadMany(wanted, context))
      loading.then((result) => end(isSingle ? [result] : (result as unknown[])), fail)
    } catch (error) {
      // Later, like any other failure: the origin is still walking its queue.
      queueMicrotask(() => fail(error))
    }
  }

  private tooSlow(): BreakwaterError {
    const { name, loadTimeoutMs } = this.parts.settings
    return new BreakwaterError('LOAD_TIMEOUT', `The loader of '${name}' took longer than ${loadTimeoutMs} ms`)
  }

  private account(wanted: Wanted<Id, V>[], ms: number, rows: unknown[] | undefined, error: unknown): void {
    const { shared, settings, reporter } = this.parts
    const { counters } = reporter
    counters.loadMs += ms
    if (!rows) counters.loadErrors++
    else for (const row of rows) row === null || row === undefined ? counters.loadedNulls++ : counters.loadedRows++
    shared.events.emit.load?.({ ...about(settings.name, wanted), ms, ...(rows ? { ok: true } : { ok: false, error }) })
  }

  private async loadMany(wanted: Wanted<Id, V>[], context: LoadContext): Promise<unknown[]> {
    const { loadMany, keyOf } = this.parts.settings
    const { id } = wanted[0]
    const rows = await loadMany?.(
      wanted.map((each) => each.id),
      context,
    )
    if (typeof rows?.get !== 'function') throw invalid('the result of loadMany', 'a Map', rows)
    // Object ids cannot be looked up in a Map, so a loader may well key its rows by the text of `key(id)` instead.
    const isKeyText = (rowId: unknown) => typeof id === 'object' && typeof rowId !== 'object'
    const byKey = new Map<string, unknown>()
    for (const [rowId, row] of rows) byKey.set(isKeyText(rowId) ? idText(rowId) : keyOf(rowId as Id), row)
    return wanted.map(({ key }) => byKey.get(key))
  }
}
