import { messageOf } from '../../errors'
import { pageHtml } from '../page/html'
import { serve } from '../page/serve'
import type { View } from '../page/view'
import type { Lab } from './lab'
import { DEFENCES, SCENARIO_NAMES, SCENARIOS, type Setting } from './scenarios'
import { conduct, progressOf, type Trial, trialsOf } from './trials'
import { labView } from './view'

/** Serves the page on which runs are picked and watched, one at a time. */
export function offer(lab: Lab, setting: Setting, port: number): Promise<void> {
  const scenarios = SCENARIO_NAMES.map((name) => ({ name, defences: SCENARIOS[name] }))
  let trials: Trial[] = []
  let isBusy = false
  let banner: View['banner'] = {
    tone: 'plain',
    title: 'pick a scenario, and press Run',
    lines: ['It runs twice: unprotected, and then with the defences that are ticked.'],
  }
  return serve(port, {
    html: pageHtml('lab', { controls: { scenarios, defences: [...DEFENCES] } }),
    view: () => ({ ...labView(setting, trials), banner, busy: isBusy ? progressOf(trials[0]) : undefined }),
    run(query) {
      if (isBusy) throw new Error('a run is going on')
      trials = trialsOf(setting, query.get('scenario') ?? '', query.get('defences') ?? undefined).slice(0, 1)
      isBusy = true
      banner = undefined
      conduct(lab, trials[0])
        .catch((error) => {
          banner = { tone: 'bad', title: 'the run failed', lines: [messageOf(error)] }
        })
        .finally(() => {
          isBusy = false
        })
    },
  })
}
