import { invalid } from '../checks'
import { BreakwaterError } from '../errors'
import { idText } from '../ids'
import { traceLoad } from '../observe/tracing'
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

/** Calls the user's loaders, with a time limit, and accounts for each call. */
export class Loading<Id, V> {
  private readonly timeouts: Timeouts

  constructor(private readonly parts: Parts<Id, V>) {
    this.timeouts = new Timeouts(parts.settings.loadTimeoutMs)
  }

  /** Answers for each id in order. */
  async call(wanted: Wanted<Id, V>[]): Promise<unknown[]> {
    const { shared, settings, reporter } = this.parts
    const { counters } = reporter
    shared.closing.throwIfAborted()
    const about = () => ({ cache: settings.name, keys: wanted.map(({ key }) => key) })
    const startedAt = performance.now()
    counters.loads++
    try {
      const rows = await traceLoad(about, () => this.withTimeout(wanted))
      for (const row of rows) counters[row === null || row === undefined ? 'loadedNulls' : 'loadedRows']++
      shared.events.emit.load?.({ ...about(), ms: performance.now() - startedAt, ok: true })
      return rows
    } catch (error) {
      counters.loadErrors++
      shared.events.emit.load?.({ ...about(), ms: performance.now() - startedAt, ok: false, error })
      throw error
    } finally {
      counters.loadMs += performance.now() - startedAt
    }
  }

  abortAll(reason: unknown): void {
    this.timeouts.expire(Infinity, reason)
  }

  private withTimeout(wanted: Wanted<Id, V>[]): Promise<unknown[]> {
    const { name, loadTimeoutMs } = this.parts.settings
    return new Promise((resolve, reject) => {
      const context = new Context()
      const timeout = this.timeouts.add((closing) => {
        const message = `The loader of '${name}' took longer than ${loadTimeoutMs} ms`
        const reason = closing ?? new BreakwaterError('LOAD_TIMEOUT', message)
        reject(reason)
        Context.abort(context, reason)
      })
      const endWith =
        <T>(settle: (result: T) => void) =>
        (result: T) => {
          this.timeouts.cancel(timeout)
          settle(result)
        }
      this.invoke(wanted, context).then(endWith(resolve), endWith(reject))
    })
  }

  private async invoke(wanted: Wanted<Id, V>[], context: LoadContext): Promise<unknown[]> {
    const { loadMany, keyOf } = this.parts.settings
    const [{ id, load }] = wanted
    if (load && wanted.length === 1) return [await load(id, context)]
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
