// What each figure means. A test checks that no number on the page is without one.

export const DEFINITIONS = {
  age: "How long ago these figures were written. The page asks again every two seconds.",
  progress: "A long history is read in slices. Curves and totals are partial until it is all read.",
  health: "What the node is doing, or its gravest trouble. The terminal and the status command say the same.",
  command: "A command for this folder. Paste it into a terminal on the machine that holds the folder.",
  reply: "One of the model's own replies, with the cause that most of its recent replies share.",
  identity: "The node's name, role, model and swarm.",
  choice: "A run is one arm of the scenario on one seed. Any of its nodes can be looked at.",
  claimed: "What a peer says about itself. Its signature is checked, but the figure cannot be.",

  team_curve: "Every member's held-out checks of the shared model, by the optimiser steps of the whole team.",
  team_best: "The held-out check of the model that `export` writes. As the best of several, it flatters.",
  team_steps: "The optimiser steps that this member has given to the shared model.",
  team_share: "This member's steps, as a share of the whole team's.",
  team_away: "It was not in this node's last exchange of weights.",
  exchanges: "The times that this node has averaged its adapter with the team's.",
  exchanges_failed: "Exchanges that a member left half way, or whose mean was unusable. The next one makes up for it.",
  exchange_bytes: "Weights that this node has sent in exchanges. It has received as many.",
  exchange_time: "The share of the time in which this node's processor worked on exchanges, and not on training.",
  exchange_link: "The share of the time in which an exchange was under way. Training goes on meanwhile.",

  leaderboard: "Published adapters, ranked as this node measured them. Claims are shown, and never ranked.",
  rank: "Its place among the adapters that this node has measured.",
  checked: "Mean reward of its published adapter, measured here on the same held-out questions as the others.",
  interval: "A 95% interval of the checked figure. Where two overlap, their order may be luck.",
  checked_round: "The round of the adapter that was measured. The node may have trained on since.",
  unchecked: "Why a member has no checked figure.",

  arms: "The arms of the scenario, with the figures of its report. Faulty and unmeasured nodes are in none of them.",
  arm_runs: "A run is one arm on one seed. Once one is finished, this row is of the arm's finished runs only.",
  arm_round: "The round that the figures of a row belong to. An unfinished arm also shows the rounds planned.",
  arm_seeds: "The seeds that the figures in this row are averaged over.",
  cumulative_reward: "A node's mean reward on its own samples, summed over its rounds. It grows with their number.",
  gain: "How much more reward than the baseline, on the seeds that both have finished and the rounds that both played.",
  arm_heldout: "Held-out reward at each checked node's last check. Each group of nodes counts by its size.",
  cpu_seconds: "CPU seconds a node, without loading and held-out checks. The network's share is added when a run ends.",
  arm_curve:
    "Mean local reward by round, smoothed, over an arm's nodes and then its seeds. A node that sampled nothing in a round counts with its last reward.",
  arm_checks: "Held-out reward by round. Each group of nodes counts by its size.",

  round: "Rounds played. In each, a node samples answers, scores them and takes one training step.",
  reward: "Mean reward of the node's own fresh answers in its last 20 rounds. Peers' groups never count.",
  heldout:
    "Reward at the last check on a fixed set of questions that no node trains on. After a rollback, at the check that it went back to.",
  best: "The saved weights with the highest held-out check. As the best of several checks, the figure flatters a little.",
  checkpoint: "The newest saved weights. A restart resumes from them.",
  answers_used: "True answers from the file that the model has been trained to write. A row counts on every pass.",
  loss: "The negative log-likelihood per token of the text that the model imitated. Lower is better.",
  labels: "The last held-out check, by each row's true label. The labels with the most mistakes come first.",
  label: "The answer that the file gives for these rows.",
  label_right: "How many of the held-out rows with this label the model got right.",
  mistakes: "Up to two held-out rows of this label that the model got wrong, with the answer that it gave.",

  teachers: "The peers whose demonstrations this node has trained on, the most recent first.",
  teacher_left: "This peer is no longer online.",
  last_lesson: "The last round that trained on one of this teacher's demonstrations.",
  lesson: "A task that peers have demonstrated. The rewards are of this node's own replies to new questions.",
  first_lesson: "The first round that trained on a demonstration of this task.",
  before_lessons: "The node's own reward on this task when the demonstrations began.",
  since_lessons: "The node's own reward on this task in its last 20 rounds.",
  lesson_gain: "The reward now, less the reward at first. The node's own training has a part in it, and small changes are noise.",
  learners: "Peers that are failing at a task, and so ask for demonstrations of it.",
  asks_for: "The tasks that this peer is failing at, with the levels that it wants demonstrations of.",
  demonstrations_made: "Right replies that this node has offered to peers that fail at their task.",
  demonstrations_received: "Peers' right replies, for this node to imitate, that passed every check here.",
  demonstrations_used: "Peers' demonstrations that this node trained on.",
  passed: "Peers' groups and demonstrations that passed every check here.",

  base: "Held-out reward of the model before any training.",
  change:
    "Held-out reward now, less the base model's; for a share, in percentage points. A task has few questions, so small changes are noise.",
  peers:
    "Peers whose last exchange with this node succeeded, within the last minute. Seeds and observers count.",
  taught:
    "How many of this node's groups and demonstrations the others say that they trained on. Each names only its chief teachers, so a large swarm has used more.",
  curve:
    "Reward by round. Local reward is smoothed, over a faint line of the figures themselves. A long history is averaged into at most 240 points.",
  trend: "Local reward on this task over all rounds, on a scale that spans at least 0 to 1.",
  part: "One reward function's mean on the node's own answers, times its weight. The parts add up to the reward.",
  task: "A kind of question. Choose one to see its curve.",
  task_reward: "Mean reward of the node's own answers to this task, in the same rounds as the Local reward tile.",

  round_seconds:
    "How long a round takes, without saving or held-out checks. Less is faster. A simulation's table gives the simulated time.",
  sampling: "Time spent writing and scoring answers, in the mean of the last 20 rounds.",
  training: "Time spent on the training step, in the mean of the last 20 rounds.",
  other: "The rest of a round: handing groups to the network, and taking peers'.",
  tokens: "Answer tokens written for each second of sampling.",

  groups: "A group is one question with several scored replies. A demonstration is one right reply, for a failing peer to imitate.",
  sampled: "Groups that this node made itself, over its home's life.",
  flat: "Own groups whose answers all got the same reward. They teach nothing.",
  given:
    "Times that one of this node's own groups or demonstrations was handed to a peer. Peers pass them on, so more may be used.",
  received: "Peers' groups that passed every check here.",
  used: "Peers' groups that this node trained on.",
  rejected: "Peers' messages that were refused, by the first check that they failed.",
  rollbacks: "Times that the node went back to earlier weights, because the newer ones were worse.",
  rounds_undone:
    "Rounds after the last checkpoint that were lost to a kill or a failure. Their groups stay in these counts, but their rewards are in no curve.",
  partners: "The peers whose groups this node trained on, and those that say they trained on its groups.",
  used_from: "This peer's groups and demonstrations that this node trained on.",
  taught_to: "This node's groups and demonstrations that the peer says it trained on.",
  distrusted:
    "It failed this node's checks too often, so its groups are no longer taken here. In a simulation, any honest node's.",
  banned: "The organiser has banned it, so no member takes its groups.",
  not_allowed: "With an allow list, members exchange groups only with the peers that the organiser has put on it.",
  excluded: "Members whose groups this node does not take, and why.",
  state: "Banned by the organiser, left off the allow list, distrusted by this node, or else online, paused or offline.",
  peer_id: "A peer's id, which flags such as --ban take. Press it to copy it whole.",

  online:
    "Nodes that are in touch or have a fresh signed status, this one included, but no observer and none that is shut out. An ordinary node knows only a sample of a large swarm. In a simulation, those that lately played a round.",
  known: "Nodes heard of lately, online or not.",
  swarm_reward: "The mean of the recent local rewards of the nodes at work; in a simulation, of those that the report counts. They may draw different tasks.",
  swarm_speed: "Rounds a minute, of all the nodes at work together.",
  verified: "Groups from this origin that were scored again here.",
  name: "The name that a node gave itself, or one made from its key. Anyone can take a name, but not the id beside it.",
  model: "The language model that the node trains.",
  hardware: "The node's class of hardware: its kind of device, and its size.",
  seen: "The age of the node's newest signed status. In a simulation, the time of its last round.",
  links:
    "An arrow runs from a teacher to a learner, and is wider for more groups. A larger circle has taught more. A large swarm shows one node with its closest partners.",
  heat: "Each node's mean local reward on each task in its last 20 rounds, in percent. An empty cell is a task that it did not draw then.",
  spread:
    "When each node first gave a right answer on each task. A step is a node, and a full bar is every node that reports tasks.",
  shown: "The rows that match the filter are shown a page at a time.",

  rollouts: "The newest groups that this node made or was sent, 100 at most.",
  level: "The task, and its level of difficulty.",
  origin: "The node that made and signed this group.",
  made: "How long ago this node made or checked the group.",
  question: "The question, rebuilt here from its seed. A peer never sends its text or its answer.",
  completion: "One answer, exactly as it was written.",
  score: "The reward that this node's own scorer gave.",
  claimed_score: "The reward that the sender claimed. The group was refused, so it was not trained on.",
};

const VERDICTS = {
  own: "This node made the group.",
  own_flat: "This node made the group, but all its rewards are equal. It teaches nothing, and is not shared.",
  accepted: "A peer's group that passed every check here.",
  oversized: "Past a size limit of the protocol or the swarm.",
  malformed: "Not a valid message.",
  unsupported_version: "From another version of the protocol. If there are many, upgrade swarmnode.",
  wrong_swarm: "Meant for another swarm.",
  bad_signature: "Forged, or altered on the way.",
  not_admitted: "From a peer without this swarm's invite.",
  not_organiser: "A manifest that the organiser did not sign.",
  replayed: "Seen before, and sent again unasked.",
  unsolicited: "Sent unasked.",
  unknown_task: "On a task that the swarm or this release lacks.",
  wrong_question: "The question that was rebuilt here is not the one that it names.",
  held_out: "On a held-out question, which no node may train on.",
  false_reward: "Its claimed rewards differ from this node's own scores.",
  flat: "All its rewards are equal, so it teaches nothing. Harmless.",
  banned: "From a peer that the swarm's organiser keeps out.",
  distrusted: "From a peer that has failed this node's checks too often.",
  too_fast: "A peer called more often than this node answers.",
  over_share: "Its origin, or the neighbour that brought it, has had its fair share for now.",
  unscorable: "This node's own scorer failed or timed out on it. That is not held against the peer.",
  other_rules: "The swarm's rules changed before it could be used. Harmless.",
  duplicate: "The same question and answers came before. A few are harmless.",
};

export const explainVerdict = (verdict) =>
  Object.hasOwn(VERDICTS, verdict) ? VERDICTS[verdict] : "Refused by one of this node's checks.";
