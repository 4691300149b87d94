# For models that have only been pretrained. Needs the extra `lm-eval`.
tasks:
  - task: lm-eval/mmlu
    num-shots: 5
  - task: lm-eval/arc_challenge
    num-shots: 25
  - task: lm-eval/hellaswag
    num-shots: 0
  - task: lm-eval/winogrande
    num-shots: 5
  - lm-eval/truthfulqa_mc2
  - lm-eval/lambada_openai
  - task: gsm8k
    num-questions: all
