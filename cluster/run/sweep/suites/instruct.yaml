# For models with a chat template. Needs the extra `lm-eval`.
tasks:
  - task: lm-eval/ifeval
    apply-chat-template: true
  - task: lm-eval/mmlu
    num-shots: 5
    apply-chat-template: true
  - task: lm-eval/bbh_cot_fewshot
    apply-chat-template: true
  - task: gsm8k
    num-questions: all
    chat: true
  - math
