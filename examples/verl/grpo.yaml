# GRPO with the verdict as the reward. docs/training.md has the commands. It has not run on a GPU.
hydra:
  searchpath: [pkg://verl.trainer.config]
defaults: [ppo_trainer, _self_]

algorithm:
  adv_estimator: stategrade_grpo  # required: GRPO that leaves system errors out of a group's baseline
  use_kl_in_reward: false

data:
  custom_cls:                     # required: refuses to train on evaluation tasks
    path: pkg://stategrade.training.verl.dataset
    name: TaskDataset
  train_files: ???
  val_files: ???
  train_batch_size: 18
  max_prompt_length: 12288        # the policy, the tools and the request
  max_response_length: 12288      # all that follows, with tool results and the user's replies

actor_rollout_ref:
  model:
    path: ???
  actor:
    optim: {lr: 1.0e-6}
    ppo_mini_batch_size: 18
    loss_agg_mode: token-mean
    use_kl_loss: false
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: 24576
  rollout:
    name: vllm
    n: 8
    temperature: 1.0
    agent:
      agent_loop_config_path: ???
      num_workers: 6
    val_kwargs: {n: 4, do_sample: true, temperature: 1.0}

trainer:
  total_training_steps: 50
  total_epochs: 1000              # the steps end the run first
  save_freq: 10
  test_freq: 10
  logger: [console]
  project_name: stategrade
  experiment_name: grpo
