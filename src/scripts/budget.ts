import { onlyOptions, wholeNumber } from '../checks'
import { checkedKey } from './entries'
import type { Runner } from './runner'

export interface BudgetOptions {
  /** The fleet's rate. */
  perSecond: number
  /** How many permits: 1 by default, 0 only to be counted, or `'leave'` to quit the fleet. */
  wanted?: number | 'leave'
  /** A name that is unique to this process. */
  member?: string
  priority?: 'live' | 'background'
  /** The fleet size before an outage: processes that are not back yet keep their shares. */
  leastFleet?: number
}

export interface Permits {
  granted: number
  retryAfter: number
  fleet: number
}

export const MAX_PER_SECOND = 10_000_000

export function budgetScripts(runner: Runner) {
  return {
    async takeBudget(budget: string, options: BudgetOptions): Promise<Permits> {
      onlyOptions('take-budget', options, ['perSecond', 'wanted', 'member', 'priority', 'leastFleet'])
      const { perSecond, wanted = 1, member = '', priority = 'live', leastFleet = 0 } = options
      const args = [wholeNumber('perSecond', perSecond, MAX_PER_SECOND), wanted, member, priority, leastFleet]
      const reply = (await runner.run('take-budget', [checkedKey(budget)], args.map(String))) as unknown[]
      return { granted: Number(reply[1]), retryAfter: Number(reply[3]), fleet: Number(reply[5]) }
    },
  }
}
