"""The headings under which help and docs/commands.md list commands and flags, in order."""

COMMAND_TOPICS = {
    "Train a model": "join status dashboard pause resume stop",
    "Use the trained model": "eval predict chat export",
    "Check before you train": "tasks doctor",
    "Train together": "create invite seed update teach leaderboard fetch dataset",
    "Run experiments": "simulate",
    "Maintain": "settings shrink key completion",
}

FLAG_TOPICS = {
    "Home and settings": "--home --config",
    "Tasks and data": "--tasks --test-tasks --question-column --answer-column --answer-check --tolerance "
    "--encoding --max-skipped",
    "The model": "--model --from-adapter --best --last --tuning --lora-rank",
    "When to stop": "--minutes --epochs --rounds --patience",
    "Held-out checks": "--eval-every --eval-questions",
    "Prompts and replies": "--answer-format --instruction --system-prompt --thinking --max-new-tokens "
    "--group-size --max-group-size --grow-limits",
    "Rewards, tools and code": "--reward --reward-seconds --rubric --tools --max-calls --fuel "
    "--partial-credit",
    "How it learns": "--recipe --local --external --resample --learning-rate --imitation-rate --kl "
    "--max-grad-norm --updates --seed",
    "Hardware": "--device --threads --max-memory --dtype --quantize --shard --sampler",
    "Its part in the swarm": "--name --role --teach --share-weights --publish --archive --guards --trust",
    "Members": "--ban --unban --allow --disallow --allow-all --teacher --remove-teacher --judge-peer "
    "--remove-judge-peer",
    "Network": "--peer --listen --announce --relay --upnp --local-discovery --lan-discovery --transport "
    "--relay-service --max-relay",
    "Model servers": "--endpoint --endpoint-key --judge --judge-model --token-budget",
    "Sharing the machine": "--priority --on-battery --yield-cpu --hours --max-bandwidth --max-disk",
    "Watching and saving": "--dashboard --dashboard-port --log-to --checkpoint-seconds",
}
