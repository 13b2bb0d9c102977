# Generated from vft/spec/ by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: videofinetunes.videofinetune.dev
spec:
  group: videofinetune.dev
  scope: Namespaced
  names:
    kind: VideoFinetune
    plural: videofinetunes
    singular: videofinetune
    shortNames:
    - vft
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: Loss
      type: number
      jsonPath: .status.loss
    - name: Held-out
      type: string
      jsonPath: .status.heldOut
    - name: Left
      type: string
      jsonPath: .status.timeLeft
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: One fine-tuning run of a video diffusion model.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            required:
            - model
            - data
            - train
            - storage
            properties:
              model:
                description: The model to start from.
                type: object
                required:
                - source
                properties:
                  source:
                    description: A Hub id, an `s3://` prefix or a folder, in diffusers layout.
                    type: string
                    minLength: 1
                    maxLength: 1024
                  revision:
                    description: A branch, tag or commit of a Hub model; `main` if unset. The first scan pins it to a commit.
                    type: string
                    minLength: 1
                    maxLength: 256
                  task:
                    description: "What the model is trained for; read from its files if unset. Some models serve several tasks, such as\nLTX's and Wan TI2V."
                    type: string
                    enum:
                    - textToVideo
                    - imageToVideo
                    - firstLastFrameToVideo
                    - controlToVideo
                    - videoToVideo
                    - videoExtension
                    - videoInpainting
                    - textToImage
                    - imageEdit
                  referenceDownscale:
                    description: "For `videoToVideo`: the reference video's height and width are the target's divided by this; 1 if\nunset."
                    type: integer
                    minimum: 1
                    maximum: 8
                  givenFrames:
                    description: "For `videoExtension`: so many frames at the start of a clip are given, and the rest is learned; 57 if\nunset."
                    type: integer
                    minimum: 1
                    maximum: 4096
                  expert:
                    description: Which of the two denoisers of Wan 2.2 A14B is trained. With `both`, each takes every step.
                    type: string
                    enum:
                    - highNoise
                    - lowNoise
                    - both
                  denoiser:
                    description: "In place of the source's denoiser: one safetensors file in diffusers', the makers' or ComfyUI's\nnaming, or an earlier run's full export."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  adapters:
                    description: Frozen LoRAs beneath the one that is trained. The export is one LoRA that has them joined in.
                    type: array
                    minItems: 1
                    maxItems: 8
                    items:
                      type: object
                      required:
                      - source
                      properties:
                        source:
                          description: "A LoRA: a safetensors file, a folder that has one, or another run's export. The run keeps a copy."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        strength:
                          description: Multiplies this LoRA, in training and in the export.
                          type: number
                          minimum: -10
                          maximum: 10
                        trainingOnly:
                          description: Leaves this LoRA out of samples and exports, as an assistant adapter for a distilled model must be.
                          type: boolean
                        expert:
                          description: "The one expert of Wan 2.2 A14B that gets this LoRA. If unset, the source must have a LoRA for each\nexpert that is trained."
                          type: string
                          enum:
                          - highNoise
                          - lowNoise
                  secretName:
                    description: A Secret whose `HF_TOKEN` opens a gated or private Hub model or captioner.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                x-kubernetes-validations:
                - rule: "!has(self.referenceDownscale) || self.?task.orValue('') == 'videoToVideo'"
                  message: 'referenceDownscale needs task: videoToVideo'
                - rule: "!has(self.givenFrames) || self.?task.orValue('') == 'videoExtension'"
                  message: 'givenFrames needs task: videoExtension'
              data:
                description: The clips to learn from.
                type: object
                properties:
                  layout:
                    description: How the clips and their captions are found.
                    type: string
                    enum:
                    - auto
                    - sidecars
                    - lists
                    - table
                    - webdataset
                  videoRoot:
                    description: Where the paths in an index start; the index's own folder if unset.
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  stripPrefix:
                    description: Removed from the start of the paths in an index, such as a folder on the disk it was written on.
                    type: string
                    minLength: 1
                    maxLength: 1024
                  quoting:
                    description: "What quotation marks mean in a CSV or TSV: `standard` ones enclose a cell, and with `none` they are\npart of its text. If unset, a table whose cells may be cut or joined for want of one is refused."
                    type: string
                    enum:
                    - standard
                    - none
                  videoColumn:
                    description: The table's column of paths; found by its name if unset.
                    type: string
                    minLength: 1
                    maxLength: 256
                  captionColumn:
                    description: The column, or the field in a shard's JSON files, that has the captions; found by its name if unset.
                    type: string
                    minLength: 1
                    maxLength: 256
                  ignoreColumns:
                    description: Columns that are not what their names suggest, such as a `weight` in kilograms.
                    type: array
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                  filters:
                    description: Only the table's rows, or the windows, that pass all of these are used.
                    type: array
                    maxItems: 16
                    items:
                      type: object
                      required:
                      - column
                      properties:
                        column:
                          description: "A column of numbers in the table; or where it has none such, a window's `motion`, `sharpness` or\n`brightness`."
                          type: string
                          minLength: 1
                          maxLength: 256
                        min:
                          description: The lowest value that passes.
                          type: number
                        max:
                          description: The highest value that passes.
                          type: number
                  segments:
                    description: Whether a table's columns of starts and ends cut its videos.
                    type: boolean
                  windows:
                    description: "Which stretches of a longer video are used: its start, all of it, all that lies within one shot, or\nanother one in each epoch. If unset, `all` with `windowSeconds` or for a source that is one video, and\nelse `first`."
                    type: string
                    enum:
                    - first
                    - all
                    - shots
                    - random
                  windowSeconds:
                    description: How far apart `all` windows start; back to back if unset.
                    type: number
                    minimum: 0.1
                    maximum: 86400
                  maxWindows:
                    description: "The most windows of one video or segment, spread over it. If unset, only `random` has a limit, of\n8."
                    type: integer
                    minimum: 1
                    maximum: 100000
                  cropBlackBars:
                    description: Whether bars above and below the picture, or at its sides, are cut off.
                    type: boolean
                  leaveOut:
                    description: 'Windows that are not used: those that are black, that do not move, or that look like an earlier one.'
                    type: array
                    maxItems: 3
                    items:
                      type: string
                      enum:
                      - black
                      - frozen
                      - duplicate
                  masks:
                    description: Whether a table's column of masks, and mask files beside the clips, weight the loss.
                    type: boolean
                  maskFolder:
                    description: "The folder that has each clip's loss mask under the clip's name, such as `stills_masks` in the source\nor `../stills_masks` beside it; `masks` if unset."
                    type: string
                    minLength: 1
                    maxLength: 1024
                  controlFolder:
                    description: "The folder in the source that has each clip's control video, or the pictures that it is an edit of,\nunder the clip's name; found by its name if unset."
                    type: string
                    minLength: 1
                    maxLength: 256
                  triggerWord:
                    description: "Replaces `[trigger]` in a caption, or else goes in front of one that lacks it. A set with `\"\"` has\nnone."
                    type: string
                    maxLength: 256
                  fallbackCaption:
                    description: For clips whose caption is absent or empty. They are rejected if this and `captioner` are unset.
                    type: string
                    maxLength: 4096
                  captionPerLine:
                    description: Whether each line of a caption is a caption of its own. A step draws one of a clip's captions.
                    type: boolean
                  buckets:
                    description: The shapes that clips are cut to; the model's native shape if unset.
                    type: array
                    minItems: 1
                    maxItems: 64
                    items:
                      type: object
                      required:
                      - frames
                      - height
                      - width
                      properties:
                        frames:
                          description: Frames in a training clip.
                          type: integer
                          minimum: 1
                          maximum: 4096
                        height:
                          description: Height in pixels.
                          type: integer
                          minimum: 1
                          maximum: 8192
                        width:
                          description: Width in pixels.
                          type: integer
                          minimum: 1
                          maximum: 8192
                  resolutions:
                    description: "In place of `buckets`: shapes follow the footage, and have the area of a square with one of these\nsides. The model's native area if only `frames` is set."
                    type: array
                    minItems: 1
                    maxItems: 4
                    items:
                      type: integer
                      minimum: 8
                      maximum: 8192
                  frames:
                    description: "In place of `buckets`: the lengths that videos are cut to. The model's native length if only\n`resolutions` is set."
                    type: array
                    minItems: 1
                    maxItems: 8
                    items:
                      type: integer
                      minimum: 1
                      maximum: 4096
                  mirror:
                    description: "Whether half of the draws show a clip flipped from left to right, with its masks and conditions. Each\nclip is then encoded twice."
                    type: boolean
                  repeats:
                    description: How often each example is drawn in an epoch. A table's column of repeats multiplies it.
                    type: integer
                    minimum: 1
                    maximum: 1000
                  lossWeight:
                    description: Multiplies each example's loss. A table's column of weights multiplies it.
                    type: number
                    maximum: 1000
                    minimum: 0
                    exclusiveMinimum: true
                  source:
                    description: 'An `s3://` prefix or a folder; or one file in it: an index, a tar shard or a long video.'
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  sets:
                    description: Several sources, in place of `source`. The fields outside are each set's defaults.
                    type: array
                    minItems: 1
                    maxItems: 32
                    items:
                      type: object
                      required:
                      - source
                      properties:
                        layout:
                          description: How the clips and their captions are found.
                          type: string
                          enum:
                          - auto
                          - sidecars
                          - lists
                          - table
                          - webdataset
                        videoRoot:
                          description: Where the paths in an index start; the index's own folder if unset.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        stripPrefix:
                          description: Removed from the start of the paths in an index, such as a folder on the disk it was written on.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                        quoting:
                          description: "What quotation marks mean in a CSV or TSV: `standard` ones enclose a cell, and with `none` they are\npart of its text. If unset, a table whose cells may be cut or joined for want of one is refused."
                          type: string
                          enum:
                          - standard
                          - none
                          nullable: true
                        videoColumn:
                          description: The table's column of paths; found by its name if unset.
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        captionColumn:
                          description: The column, or the field in a shard's JSON files, that has the captions; found by its name if unset.
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        ignoreColumns:
                          description: Columns that are not what their names suggest, such as a `weight` in kilograms.
                          type: array
                          maxItems: 64
                          items:
                            type: string
                            minLength: 1
                            maxLength: 256
                          nullable: true
                        filters:
                          description: Only the table's rows, or the windows, that pass all of these are used.
                          type: array
                          maxItems: 16
                          items:
                            type: object
                            required:
                            - column
                            properties:
                              column:
                                description: "A column of numbers in the table; or where it has none such, a window's `motion`, `sharpness` or\n`brightness`."
                                type: string
                                minLength: 1
                                maxLength: 256
                              min:
                                description: The lowest value that passes.
                                type: number
                              max:
                                description: The highest value that passes.
                                type: number
                          nullable: true
                        segments:
                          description: Whether a table's columns of starts and ends cut its videos.
                          type: boolean
                        windows:
                          description: "Which stretches of a longer video are used: its start, all of it, all that lies within one shot, or\nanother one in each epoch. If unset, `all` with `windowSeconds` or for a source that is one video, and\nelse `first`."
                          type: string
                          enum:
                          - first
                          - all
                          - shots
                          - random
                          nullable: true
                        windowSeconds:
                          description: How far apart `all` windows start; back to back if unset.
                          type: number
                          minimum: 0.1
                          maximum: 86400
                          nullable: true
                        maxWindows:
                          description: "The most windows of one video or segment, spread over it. If unset, only `random` has a limit, of\n8."
                          type: integer
                          minimum: 1
                          maximum: 100000
                          nullable: true
                        cropBlackBars:
                          description: Whether bars above and below the picture, or at its sides, are cut off.
                          type: boolean
                        leaveOut:
                          description: 'Windows that are not used: those that are black, that do not move, or that look like an earlier one.'
                          type: array
                          maxItems: 3
                          items:
                            type: string
                            enum:
                            - black
                            - frozen
                            - duplicate
                          nullable: true
                        masks:
                          description: Whether a table's column of masks, and mask files beside the clips, weight the loss.
                          type: boolean
                        maskFolder:
                          description: "The folder that has each clip's loss mask under the clip's name, such as `stills_masks` in the source\nor `../stills_masks` beside it; `masks` if unset."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                        controlFolder:
                          description: "The folder in the source that has each clip's control video, or the pictures that it is an edit of,\nunder the clip's name; found by its name if unset."
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        triggerWord:
                          description: "Replaces `[trigger]` in a caption, or else goes in front of one that lacks it. A set with `\"\"` has\nnone."
                          type: string
                          maxLength: 256
                          nullable: true
                        fallbackCaption:
                          description: For clips whose caption is absent or empty. They are rejected if this and `captioner` are unset.
                          type: string
                          maxLength: 4096
                          nullable: true
                        captionPerLine:
                          description: Whether each line of a caption is a caption of its own. A step draws one of a clip's captions.
                          type: boolean
                        buckets:
                          description: The shapes that clips are cut to; the model's native shape if unset.
                          type: array
                          minItems: 1
                          maxItems: 64
                          items:
                            type: object
                            required:
                            - frames
                            - height
                            - width
                            properties:
                              frames:
                                description: Frames in a training clip.
                                type: integer
                                minimum: 1
                                maximum: 4096
                              height:
                                description: Height in pixels.
                                type: integer
                                minimum: 1
                                maximum: 8192
                              width:
                                description: Width in pixels.
                                type: integer
                                minimum: 1
                                maximum: 8192
                        resolutions:
                          description: "In place of `buckets`: shapes follow the footage, and have the area of a square with one of these\nsides. The model's native area if only `frames` is set."
                          type: array
                          minItems: 1
                          maxItems: 4
                          items:
                            type: integer
                            minimum: 8
                            maximum: 8192
                          nullable: true
                        frames:
                          description: "In place of `buckets`: the lengths that videos are cut to. The model's native length if only\n`resolutions` is set."
                          type: array
                          minItems: 1
                          maxItems: 8
                          items:
                            type: integer
                            minimum: 1
                            maximum: 4096
                          nullable: true
                        mirror:
                          description: "Whether half of the draws show a clip flipped from left to right, with its masks and conditions. Each\nclip is then encoded twice."
                          type: boolean
                        repeats:
                          description: How often each example is drawn in an epoch. A table's column of repeats multiplies it.
                          type: integer
                          minimum: 1
                          maximum: 1000
                        lossWeight:
                          description: Multiplies each example's loss. A table's column of weights multiplies it.
                          type: number
                          maximum: 1000
                          minimum: 0
                          exclusiveMinimum: true
                        source:
                          description: "As `data.source`. A set may also have its own value for each field from `data.layout` to\n`data.lossWeight`."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        name:
                          description: What reports and charts call the set; the end of its source if unset.
                          type: string
                          pattern: ^[A-Za-z0-9][-_.A-Za-z0-9]*$
                          maxLength: 40
                        captionDropout:
                          description: "The share of this set's draws that are trained with the empty prompt; `train.captionDropout` if\nunset."
                          type: number
                          minimum: 0
                          maximum: 1
                      x-kubernetes-validations:
                      - rule: '!has(self.buckets) || !has(self.resolutions) && !has(self.frames)'
                        message: set either buckets, or resolutions and frames
                      - rule: "!has(self.windowSeconds) || self.?windows.orValue('all') == 'all'"
                        message: 'windowSeconds needs windows: all'
                  captioner:
                    description: Writes the captions that are missing.
                    type: object
                    properties:
                      source:
                        description: "With `data.captioner`, this model describes each window that has no caption: a Hub id, an `s3://`\nprefix or a folder, in transformers' layout."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      revision:
                        description: A branch, tag or commit of a Hub model; `main` if unset.
                        type: string
                        minLength: 1
                        maxLength: 256
                      prompt:
                        description: "What the captioner is asked. If unset, it is asked for one paragraph on the subject, its motion, the\nsetting and the camera."
                        type: string
                        minLength: 1
                        maxLength: 4096
                      frames:
                        description: How many of a window's frames the captioner is shown.
                        type: integer
                        minimum: 1
                        maximum: 32
                      maxTokens:
                        description: The captioner's longest answer. One that is cut there loses its unfinished sentence.
                        type: integer
                        minimum: 8
                        maximum: 2048
                  textTokens:
                    description: The length at which captions are cut; that of the model's stock pipeline if unset.
                    type: integer
                    minimum: 8
                    maximum: 4096
                  fps:
                    description: Frames taken from each second of a clip; the model's native rate if unset.
                    type: number
                    maximum: 240
                    minimum: 0
                    exclusiveMinimum: true
                  vaePrecision:
                    description: The precision of the VAE, any picture encoder and their cached output; the family's if unset.
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  vaeTiling:
                    description: 'Tiling saves memory, costs time and changes the latents. `auto`: where a bucket would not fit 80 GB.'
                    type: string
                    enum:
                    - auto
                    - always
                    - never
                  textPrecision:
                    description: The precision of the text encoder and its cached output.
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  maxRejectedPercent:
                    description: The run fails if more of the listed clips than this are broken or unusable.
                    type: number
                    minimum: 0
                    maximum: 100
                  maxMissingPercent:
                    description: The run fails if more of the listed clips than this have no file. 100 uses whatever exists.
                    type: number
                    minimum: 0
                    maximum: 100
                  decodeTimeoutSeconds:
                    description: A clip that keeps its decoder busy for longer is rejected. Waiting for the store does not count.
                    type: integer
                    minimum: 1
                    maximum: 86400
                x-kubernetes-validations:
                - rule: '!has(self.buckets) || !has(self.resolutions) && !has(self.frames)'
                  message: set either buckets, or resolutions and frames
                - rule: "!has(self.windowSeconds) || self.?windows.orValue('all') == 'all'"
                  message: 'windowSeconds needs windows: all'
                - rule: has(self.source) != has(self.sets)
                  message: set exactly one of source and sets
              train:
                description: The recipe.
                type: object
                properties:
                  from:
                    description: Makes this run a fork of another, which is only read.
                    type: object
                    required:
                    - run
                    properties:
                      run:
                        description: 'The output of a run whose checkpoint this one continues: its weights, optimizer state and step.'
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches('^(s3://[^/]|/)')
                          message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                      step:
                        description: The step of the checkpoint to continue; the newest if unset.
                        type: integer
                        minimum: 1
                        maximum: 99999999
                  mode:
                    description: "What is trained: an adapter, or the denoiser's own weights."
                    type: string
                    enum:
                    - lora
                    - full
                  modules:
                    description: In full mode, only parameters that have one of these in their names, such as `attn1`, are trained.
                    type: array
                    minItems: 1
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                  lora:
                    description: The adapter's shape.
                    type: object
                    properties:
                      rank:
                        description: The inner size of each adapter. With `initial`, that file's if unset.
                        type: integer
                        minimum: 1
                        maximum: 4096
                      alpha:
                        description: The adapter's strength is alpha / rank; equal to the rank if unset.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      targets:
                        description: "Ends of the names of the linear layers to adapt, with `*` for anything. If unset, the family's usual\nlayers and all that `initial` adapts."
                        type: array
                        minItems: 1
                        maxItems: 64
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                      dropout:
                        description: The share of each adapter's inputs that are dropped in training.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      initial:
                        description: "A LoRA to start from: a safetensors file, a peft adapter's folder, or an earlier run's export."
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches('^(s3://[^/]|/)')
                          message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  textEncoder:
                    description: Trains the text encoder too.
                    type: object
                    properties:
                      learningRate:
                        description: "With `train.textEncoder` the text encoder is trained too, in the run's mode, and at this rate; the\ndenoiser's if unset. The section cannot be added or removed later."
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  preservation:
                    description: Keeps the base model's predictions for captions in which a class word replaces the trigger word.
                    type: object
                    required:
                    - classWord
                    properties:
                      classWord:
                        description: What stands in for the trigger word, such as `person`.
                        type: string
                        minLength: 1
                        maxLength: 256
                      weight:
                        description: Multiplies the loss on the captions with the class word.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  guidedTarget:
                    description: Trains a base whose guidance is distilled, so that it keeps that guidance.
                    type: object
                    properties:
                      scale:
                        description: The strength of the guidance that is distilled into the base.
                        type: number
                        maximum: 100
                        minimum: 1
                        exclusiveMinimum: true
                      minLevel:
                        description: "Below this noise level, after the shift, the target is the plain one, since guidance would there\nmultiply little but noise."
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                  distillation:
                    description: Trains a student that samples in a few steps, from the model with its `model.adapters` as teacher.
                    type: object
                    properties:
                      steps:
                        description: The denoising steps in which the student samples, without guidance. They cannot be changed later.
                        type: integer
                        minimum: 1
                        maximum: 16
                      shift:
                        description: The student's noise levels are spaced evenly, and then shifted by this. It cannot be changed later.
                        type: number
                        minimum: 0.1
                        maximum: 20
                      guidanceScale:
                        description: The teacher's guidance, which the student learns to do without. 1 turns it off.
                        type: number
                        minimum: 1
                        maximum: 100
                      negativePrompt:
                        description: What the teacher's guidance steers away from.
                        type: string
                        maxLength: 4096
                      criticUpdates:
                        description: How often the critic is updated in each of `train.steps`, in which the student is updated once.
                        type: integer
                        minimum: 1
                        maximum: 20
                      criticLearningRate:
                        description: The critic's learning rate; `train.learningRate` if unset. It follows the same schedule.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  preference:
                    description: Teaches the model to prefer each example to the clip in its `rejected` column.
                    type: object
                    properties:
                      beta:
                        description: How closely the model is held to its reference. The higher, the less change settles a pair.
                        type: number
                        maximum: 100000
                        minimum: 0
                        exclusiveMinimum: true
                      preferredWeight:
                        description: Multiplies a plain loss on the preferred clip, which keeps the model from getting worse at both.
                        type: number
                        minimum: 0
                        maximum: 100000
                  steps:
                    description: Optimizer steps in the run. Raise it to continue a finished run. A fork's include its parent's.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  epochs:
                    description: Passes over the examples, each drawn `data.repeats` times, in place of `steps`.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  globalBatchSize:
                    description: "Clips in one optimizer step, over all ranks; if unset, one micro-batch for each rank or each\n`compute.contextParallel` ranks, at the first start."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  microBatchSize:
                    description: Clips in one forward pass of one rank.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  learningRate:
                    description: The learning rate after warm-up; if unset, 1e-4 for a LoRA, 1e-5 in full mode, and 1 for Prodigy.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  warmupSteps:
                    description: Steps over which the learning rate rises linearly.
                    type: integer
                    minimum: 0
                    maximum: 99999999
                  schedule:
                    description: The learning rate's decay.
                    type: object
                    properties:
                      shape:
                        description: How the learning rate falls after warm-up.
                        type: string
                        enum:
                        - constant
                        - linear
                        - cosine
                      decaySteps:
                        description: "The step at which the rate has fallen all the way. If unset, that is the run's last, and steps that\nare added later get a decay of their own."
                        type: integer
                        minimum: 1
                        maximum: 99999999
                      finalFraction:
                        description: The share of `learningRate` to which the rate falls.
                        type: number
                        minimum: 0
                        maximum: 1
                      restarts:
                        description: How often the rate returns to `learningRate` and falls again, in equal cycles up to `decaySteps`.
                        type: integer
                        minimum: 0
                        maximum: 99999999
                    x-kubernetes-validations:
                    - rule: self.?restarts.orValue(0) == 0 || self.?shape.orValue('constant') != 'constant'
                      message: 'restarts needs a shape that falls: cosine or linear'
                  optimizer:
                    description: The optimizer and its settings.
                    type: object
                    properties:
                      name:
                        description: "`adamw8bit` keeps AdamW's moments in a byte each. `prodigy` finds its own step size, which\n`learningRate` multiplies. A run can change between the two AdamWs, but not to or from Prodigy."
                        type: string
                        enum:
                        - adamw
                        - adamw8bit
                        - prodigy
                      beta1:
                        description: The decay of the gradient's mean.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      beta2:
                        description: The decay of the gradient's square.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      epsilon:
                        description: Added to the update's denominator.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      weightDecay:
                        description: Decoupled weight decay.
                        type: number
                        minimum: 0
                      maxGradNorm:
                        description: Gradients are clipped to this global norm.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  ema:
                    description: An exponential moving average of the weights.
                    type: object
                    properties:
                      decay:
                        description: "With `train.ema`, a moving average of the weights is measured, exported and sampled in their place.\nIt spans about 1 / (1 - decay) steps."
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 1
                        exclusiveMaximum: true
                  precision:
                    description: The denoiser's precision. The optimizer, the noising and the loss are always fp32.
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  basePrecision:
                    description: "Keeps the frozen weights under a LoRA in one byte each; in `precision` if unset. The export is for the\nunquantized model."
                    type: string
                    enum:
                    - fp8
                    - int8
                  fp8Matmul:
                    description: 'With `basePrecision: fp8`, the frozen linear layers also multiply in fp8, on GPUs that can.'
                    type: boolean
                  zero:
                    description: DeepSpeed's ZeRO settings.
                    type: object
                    properties:
                      stage:
                        description: "What the ranks divide: 0 nothing, 1 optimizer state, 2 gradients too, 3 parameters too. If unset, the\nlowest that fits by estimate at the first start."
                        type: integer
                        minimum: 0
                        maximum: 3
                      offload:
                        description: "What moves to host memory: the optimizer (from stage 1), or parameters as well (stage 3). If unset,\nnothing does unless the run would not fit its GPUs."
                        type: string
                        enum:
                        - none
                        - optimizer
                        - all
                    x-kubernetes-validations:
                    - rule: self.?offload.orValue('none') != 'all' || self.?stage.orValue(3) == 3
                      message: 'offload: all needs stage: 3'
                    - rule: self.?offload.orValue('none') == 'none' || self.?stage.orValue(2) > 0
                      message: offload needs a stage above 0
                  recompute:
                    description: "Which activations the backward pass computes again to save memory. `offload` also moves the blocks'\ninputs to the host. `auto` takes the first of these with which a trial step fits the GPU, and gives as\nmany blocks as there is room for the level before it."
                    type: string
                    enum:
                    - auto
                    - none
                    - exceptAttention
                    - all
                    - offload
                  compile:
                    description: "Whether the denoiser's blocks and the VAE go through `torch.compile`. `auto`: on a GPU, unless that\nproves slower, and the VAE only where a pod has enough clips to repay it."
                    type: string
                    enum:
                    - auto
                    - always
                    - never
                  timesteps:
                    description: How noise levels are drawn.
                    type: object
                    properties:
                      distribution:
                        description: "The distribution of the noise level, before it is shifted; the family's if unset.\n`stretchedLogitNormal` is LTX's, which reaches low levels however large the shift is."
                        type: string
                        enum:
                        - uniform
                        - logitNormal
                        - stretchedLogitNormal
                      shift:
                        description: A shift above 1 favours noisier levels; the family's for each bucket if unset.
                        type: number
                        minimum: 0.01
                        maximum: 100
                      min:
                        description: 'The lowest noise level that is trained, after the shift: 0 is clean and 1 is pure noise.'
                        type: number
                        minimum: 0
                        maximum: 1
                      max:
                        description: The highest noise level that is trained, after the shift.
                        type: number
                        minimum: 0
                        maximum: 1
                    x-kubernetes-validations:
                    - rule: self.?min.orValue(0.0) < self.?max.orValue(1.0)
                      message: min must be below max
                  offsetNoise:
                    description: The size of an offset that is added to the noise, one for each channel of a sample.
                    type: number
                    minimum: 0
                    maximum: 1
                  captionDropout:
                    description: The share of samples that are trained with the empty prompt.
                    type: number
                    minimum: 0
                    maximum: 1
                  maskFloor:
                    description: "The least weight that a loss mask gives any part of the picture. At 0, what is black in the mask is\nnot trained on at all."
                    type: number
                    minimum: 0
                    maximum: 1
                  seed:
                    description: Decides the adapter's first values, the order of clips, the timesteps and the noise.
                    type: integer
                    minimum: 0
                    maximum: 4294967295
                x-kubernetes-validations:
                - rule: has(self.steps) != has(self.epochs)
                  message: set exactly one of steps and epochs
                - rule: self.?mode.orValue('lora') == 'full' || !has(self.modules)
                  message: 'modules needs mode: full; a LoRA has lora.targets'
                - rule: self.?mode.orValue('lora') == 'lora' || !has(self.basePrecision)
                  message: 'basePrecision is for the frozen weights under a LoRA, and does not apply in mode: full'
                - rule: "!self.?fp8Matmul.orValue(false) || self.?basePrecision.orValue('') == 'fp8'"
                  message: 'fp8Matmul needs basePrecision: fp8'
                - rule: self.?mode.orValue('lora') == 'lora' || !has(self.lora)
                  message: 'lora does not apply in mode: full'
                - rule: '!has(self.distillation) && !has(self.preference) || [has(self.distillation), has(self.preference), has(self.preservation), has(self.guidedTarget)].exists_one(isSet, isSet)'
                  message: distillation and preference each exclude the other methods
              compute:
                description: Where it runs.
                type: object
                properties:
                  pool:
                    description: One of the pools in the operator's Helm values; their `defaultPool` if unset.
                    type: string
                    minLength: 1
                    maxLength: 256
                  nodes:
                    description: Pods in the training gang.
                    type: integer
                    minimum: 1
                    maximum: 999
                  minNodes:
                    description: "On a cluster, a run that cannot get its `nodes` trains on as few as this. It asks for all of them\nagain when it restarts."
                    type: integer
                    minimum: 1
                    maximum: 999
                  gpusPerNode:
                    description: GPUs in each pod; all that a node has if unset. 0 means one CPU rank a node.
                    type: integer
                    minimum: 0
                    maximum: 64
                  contextParallel:
                    description: "Ranks that share each example, by splitting its tokens. If unset, the fewest with which no GPU idles\nand the largest bucket fits by estimate, within a node where possible."
                    type: integer
                    minimum: 1
                    maximum: 1024
                  analysisPods:
                    description: The most CPU pods that look for shots and measure the footage at once.
                    type: integer
                    minimum: 1
                    maximum: 999
                  samplePods:
                    description: The most one-GPU pods that render and score the validation samples at once.
                    type: integer
                    minimum: 1
                    maximum: 999
                  gpuType:
                    description: The GPUs that estimates of memory and time assume. It selects no nodes; the pool does.
                    type: string
                    enum:
                    - B200
                    - H100
                    - H200
                    - A100-80GB
                    - A100-40GB
                    - L40S
                    - RTX-A6000
                    - RTX-5090
                    - RTX-4090
                    - RTX-3090
                    - RTX-4080
                    - RTX-3060
                  image:
                    description: A trainer image to use in place of the operator's.
                    type: string
                    pattern: ^\S+$
                    maxLength: 512
                  serviceAccountName:
                    description: The pods' service account, for stores that trust its identity.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                  queue:
                    description: A Kueue LocalQueue to use in place of the pool's.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                  queuePriority:
                    description: A Kueue WorkloadPriorityClass.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                  priorityClassName:
                    description: The PriorityClass of the pods that take GPUs.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                  startupTimeoutSeconds:
                    description: How long a placed pod may take to start, and then to meet its peers.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  stallTimeoutSeconds:
                    description: A stage that shows no sign of life for this long is taken for hung, and stopped.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  graceSeconds:
                    description: How long a train pod gets after SIGTERM to finish its step, save and upload.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  diskCacheGigabytes:
                    description: How much of the cache in S3 each train pod may keep on its own disk.
                    type: number
                    minimum: 0
                    maximum: 1000000.0
              storage:
                description: Where results and the cache live.
                type: object
                required:
                - output
                properties:
                  output:
                    description: This run's own `s3://` prefix or folder.
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  cache:
                    description: Shared between runs; if unset, `vft-cache/` in the output's bucket, or beside its folder.
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  endpoint:
                    description: The URL of an S3 store other than AWS.
                    type: string
                    pattern: ^https?://[^@\s]+$
                    maxLength: 1024
                  region:
                    description: The store's region.
                    type: string
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9]*$
                    maxLength: 63
                  addressingStyle:
                    description: "Whether a request has the bucket in its path or in its host name, as some stores demand. If unset,\nin the host name for AWS, and in the path for an `endpoint`."
                    type: string
                    enum:
                    - path
                    - virtual
                  secretName:
                    description: A Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`; the pod's own identity if unset.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
              checkpoints:
                description: When the run's state is saved. It is also saved on SIGTERM and at the end.
                type: object
                properties:
                  everySteps:
                    description: Save a checkpoint at each multiple of this many steps.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyEpochs:
                    description: Save a checkpoint after every this many epochs.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyMinutes:
                    description: Save a checkpoint when this long has passed since the last one.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  keepLast:
                    description: How many of the newest checkpoints stay.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  keepEvery:
                    description: "Save at each multiple of this many steps, and keep those checkpoints for good, even if this\nsetting changes. `vft delete --step` frees one."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  keepBest:
                    description: "Also keep this many checkpoints with the lowest held-out loss, and their exports. Where clips are held\nout, the best step's export is kept in any case."
                    type: integer
                    minimum: 0
                    maximum: 99999999
                x-kubernetes-validations:
                - rule: '!has(self.everySteps) || !has(self.everyEpochs)'
                  message: set at most one of everySteps and everyEpochs
              exports:
                description: The weights along the way.
                type: object
                properties:
                  keepLast:
                    description: "How many of the newest exports stay; one is written with each scheduled checkpoint. If unset, the\nnewest five stay, and so do up to 20 LoRAs that have samples, at even distances."
                    type: integer
                    minimum: 1
                    maximum: 99999999
              validation:
                description: How learning is measured.
                type: object
                properties:
                  everySteps:
                    description: "Measure the held-out loss and render the prompts at each multiple of this many steps. Both are also\ndone at step 0 and at the end, and the loss is measured at each scheduled checkpoint."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyEpochs:
                    description: Measure the held-out loss and render the prompts after every this many epochs.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  holdoutClips:
                    description: "Clips that are never trained on, for the held-out loss: about so many, in whole videos where\nthose are short. With none, four training clips of each set stand in."
                    type: integer
                    minimum: 0
                    maximum: 99999999
                  prompts:
                    description: The prompts that the stock pipeline renders with the run's exports.
                    type: array
                    minItems: 1
                    maxItems: 16
                    items:
                      type: object
                      required:
                      - text
                      properties:
                        text:
                          description: What to render. `data.triggerWord` replaces `[trigger]` in it, and is not added otherwise.
                          type: string
                          minLength: 1
                          maxLength: 4096
                        image:
                          description: 'The first frame, or the one picture to edit: an `s3://` URL or a path.'
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        lastImage:
                          description: The URL or path of the last frame, for `firstLastFrameToVideo`.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        video:
                          description: "The URL or path of the video whose end `videoExtension` continues, or that `videoInpainting` paints\nin."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        controlVideo:
                          description: The URL or path of the control video for `controlToVideo`, or of the reference for `videoToVideo`.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        controlMask:
                          description: The URL or path of a picture or video that is white where the given video is generated anew.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        references:
                          description: The URLs or paths of reference pictures, for `imageEdit` or `controlToVideo`.
                          type: array
                          minItems: 1
                          maxItems: 8
                          items:
                            type: string
                            minLength: 1
                            maxLength: 1024
                            x-kubernetes-validations:
                            - rule: self.matches('^(s3://[^/]|/)')
                              message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        seed:
                          description: Decides the noise, which is the same at every step. If unset, each of `rendering.seeds` is used.
                          type: integer
                          minimum: 0
                          maximum: 4294967295
                        frames:
                          description: The sample's length; the first bucket's if unset.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        height:
                          description: The sample's height in pixels; the first bucket's if unset.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        width:
                          description: The sample's width in pixels; the first bucket's if unset.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        strength:
                          description: Multiplies the LoRA, which was trained at 1. If unset, each of `rendering.strengths` is used.
                          type: number
                          minimum: -10
                          maximum: 10
                  rendering:
                    description: The seeds, the strengths and the pipeline's settings with which the prompts are rendered.
                    type: object
                    properties:
                      seeds:
                        description: Each prompt that has no seed of its own is rendered with each of these; with 0 if unset.
                        type: array
                        minItems: 1
                        maxItems: 16
                        items:
                          type: integer
                          minimum: 0
                          maximum: 4294967295
                      strengths:
                        description: Each prompt that has no strength of its own is rendered at each of these; at 1 if unset.
                        type: array
                        minItems: 1
                        maxItems: 8
                        items:
                          type: number
                          minimum: -10
                          maximum: 10
                      steps:
                        description: Denoising steps; the stock pipeline's if unset.
                        type: integer
                        minimum: 1
                        maximum: 1000
                      guidanceScale:
                        description: The strength of guidance, which 1 turns off; the stock pipeline's if unset.
                        type: number
                        minimum: 1
                        maximum: 100
                      negativePrompt:
                        description: What guidance steers away from.
                        type: string
                        maxLength: 4096
                      adapters:
                        description: Other LoRAs that are applied while rendering, such as a speed LoRA. The base model gets them too.
                        type: array
                        minItems: 1
                        maxItems: 8
                        items:
                          type: object
                          required:
                          - source
                          properties:
                            source:
                              description: A safetensors file, a folder that has one, or another run's export.
                              type: string
                              minLength: 1
                              maxLength: 1024
                              x-kubernetes-validations:
                              - rule: self.matches('^(s3://[^/]|/)')
                                message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                            strength:
                              description: Multiplies this LoRA. A prompt's strength does not.
                              type: number
                              minimum: -10
                              maximum: 10
                            expert:
                              description: The one expert of Wan 2.2 A14B that gets this LoRA. If unset, the source must have a LoRA for each.
                              type: string
                              enum:
                              - highNoise
                              - lowNoise
                      shift:
                        description: Spaces the noise levels evenly and then shifts them by this, as ComfyUI's `simple` schedule does.
                        type: number
                        minimum: 0.1
                        maximum: 100
                      sigmas:
                        description: The noise level at which each step starts, from 1 down, in place of `steps` and `shift`.
                        type: array
                        minItems: 1
                        maxItems: 100
                        items:
                          type: number
                          minimum: 0
                          maximum: 1
                      sampler:
                        description: How a step reaches the next noise level. If unset, `euler` with `sigmas`, and else the model's own.
                        type: string
                        enum:
                        - euler
                        - unipc
                        - lcm
                  scoring:
                    description: 'Switches on the scores that need a model: likeness, copies, and how well a prompt is followed.'
                    type: object
                    properties:
                      featureModel:
                        description: "The image model whose features give likeness and find copies: a Hub id, an `s3://` prefix, a folder, or\n`none`. If unset it is facebook/dinov2-small, provided that the Hub can be reached."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      promptModel:
                        description: "The model that judges how well a sample follows its prompt: a SigLIP or CLIP, a video-language model,\nor `none`. If unset it is google/siglip-base-patch16-224, provided that the Hub can be reached."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      classWord:
                        description: "What the prompt model reads in place of a trigger word, such as \"a woman\". If unset, the trigger word\nis left out."
                        type: string
                        minLength: 1
                        maxLength: 256
                      maxWindows:
                        description: Samples are searched for copies of at most this many training windows, spread over the sets.
                        type: integer
                        minimum: 1
                        maximum: 20000
                  earlyStopping:
                    description: Ends the run when the held-out loss has stopped falling.
                    type: object
                    properties:
                      patience:
                        description: "With `validation.earlyStopping`, the run ends when so many validations in a row have not lowered the\nheld-out loss. Each is saved, and `vft fetch` then gives the best."
                        type: integer
                        minimum: 1
                        maximum: 99999999
                      minDelta:
                        description: By how much the held-out loss must fall for a validation to count as having lowered it.
                        type: number
                        minimum: 0
                x-kubernetes-validations:
                - rule: '!has(self.everySteps) || !has(self.everyEpochs)'
                  message: set at most one of everySteps and everyEpochs
                - rule: '!has(self.earlyStopping) || has(self.everySteps) || has(self.everyEpochs)'
                  message: earlyStopping needs everySteps or everyEpochs
              tracking:
                description: Where metrics and samples go, besides the output.
                type: object
                properties:
                  tensorboard:
                    description: Write events to `tensorboard/` under the output.
                    type: boolean
                  wandb:
                    description: Log to Weights & Biases, as one run across restarts.
                    type: object
                    required:
                    - project
                    properties:
                      project:
                        description: The project that gets the run.
                        type: string
                        pattern: ^[^/\\#?%:]+$
                        maxLength: 128
                      entity:
                        description: The user or team; the key's default if unset.
                        type: string
                        minLength: 1
                        maxLength: 256
                      baseUrl:
                        description: The URL of a Weights & Biases server of your own.
                        type: string
                        pattern: ^https?://[^@\s]+$
                        maxLength: 1024
                      secretName:
                        description: A Secret with `WANDB_API_KEY`.
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                      offline:
                        description: Leave the run in `wandb/` under the output, for `wandb sync`.
                        type: boolean
              deadlineSeconds:
                description: The run saves a checkpoint and fails when this long has passed since it started or was retried.
                type: integer
                minimum: 1
                maximum: 99999999
              ttlSecondsAfterFinished:
                description: The resource is deleted this long after it has succeeded or failed. S3 is untouched.
                type: integer
                minimum: 0
                maximum: 99999999
              suspend:
                description: Save a checkpoint and free the GPUs, until this is false again.
                type: boolean
              pauseAtStep:
                description: "At this step, measure the held-out loss, save, export and free the GPUs, until this is raised or\nremoved. A run that is past it pauses where it is. The learning rate follows the whole run's schedule."
                type: integer
                minimum: 1
                maximum: 99999999
            x-kubernetes-validations:
            - rule: self.?compute.?minNodes.orValue(1) <= self.?compute.?nodes.orValue(1)
              message: compute.minNodes must be at most compute.nodes
            - rule: self.train.?globalBatchSize.orValue(0) % self.train.?microBatchSize.orValue(1) == 0
              message: train.globalBatchSize must be a multiple of train.microBatchSize
            - rule: '!self.?compute.?contextParallel.hasValue() || !self.?compute.?gpusPerNode.hasValue() || (self.compute.?nodes.orValue(1) * [self.compute.gpusPerNode, 1].max()) % self.compute.contextParallel == 0'
              message: compute.contextParallel must divide compute.nodes x compute.gpusPerNode
            - rule: '!self.?compute.?contextParallel.hasValue() || !self.?compute.?gpusPerNode.hasValue() || self.train.?globalBatchSize.orValue(0) * self.compute.contextParallel % (self.train.?microBatchSize.orValue(1) * (self.compute.?nodes.orValue(1) * [self.compute.gpusPerNode, 1].max())) == 0'
              message: train.globalBatchSize x compute.contextParallel must be a multiple of train.microBatchSize x compute.nodes x compute.gpusPerNode
            - rule: 'self.?model.?source.hasValue() ? (oldSelf.?model.?source.hasValue() ? self.model.source == oldSelf.model.source : false) : !oldSelf.?model.?source.hasValue() || false'
              fieldPath: .model.source
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?revision.hasValue() ? (oldSelf.?model.?revision.hasValue() ? self.model.revision == oldSelf.model.revision : false) : !oldSelf.?model.?revision.hasValue() || false'
              fieldPath: .model.revision
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?task.hasValue() ? (oldSelf.?model.?task.hasValue() ? self.model.task == oldSelf.model.task : false) : !oldSelf.?model.?task.hasValue() || false'
              fieldPath: .model.task
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?referenceDownscale.hasValue() ? (oldSelf.?model.?referenceDownscale.hasValue() ? self.model.referenceDownscale == oldSelf.model.referenceDownscale : false) : !oldSelf.?model.?referenceDownscale.hasValue() || false'
              fieldPath: .model.referenceDownscale
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?givenFrames.hasValue() ? (oldSelf.?model.?givenFrames.hasValue() ? self.model.givenFrames == oldSelf.model.givenFrames : false) : !oldSelf.?model.?givenFrames.hasValue() || false'
              fieldPath: .model.givenFrames
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?expert.hasValue() ? (oldSelf.?model.?expert.hasValue() ? self.model.expert == oldSelf.model.expert : false) : !oldSelf.?model.?expert.hasValue() || false'
              fieldPath: .model.expert
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?denoiser.hasValue() ? (oldSelf.?model.?denoiser.hasValue() ? self.model.denoiser == oldSelf.model.denoiser : false) : !oldSelf.?model.?denoiser.hasValue() || false'
              fieldPath: .model.denoiser
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?model.?adapters.hasValue() ? (oldSelf.?model.?adapters.hasValue() ? self.model.adapters == oldSelf.model.adapters : false) : !oldSelf.?model.?adapters.hasValue() || false'
              fieldPath: .model.adapters
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?layout.hasValue() ? (oldSelf.?data.?layout.hasValue() ? self.data.layout == oldSelf.data.layout : self.data.layout == "auto") : !oldSelf.?data.?layout.hasValue() || oldSelf.data.layout == "auto"'
              fieldPath: .data.layout
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?videoRoot.hasValue() ? (oldSelf.?data.?videoRoot.hasValue() ? self.data.videoRoot == oldSelf.data.videoRoot : false) : !oldSelf.?data.?videoRoot.hasValue() || false'
              fieldPath: .data.videoRoot
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?stripPrefix.hasValue() ? (oldSelf.?data.?stripPrefix.hasValue() ? self.data.stripPrefix == oldSelf.data.stripPrefix : false) : !oldSelf.?data.?stripPrefix.hasValue() || false'
              fieldPath: .data.stripPrefix
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?quoting.hasValue() ? (oldSelf.?data.?quoting.hasValue() ? self.data.quoting == oldSelf.data.quoting : false) : !oldSelf.?data.?quoting.hasValue() || false'
              fieldPath: .data.quoting
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?videoColumn.hasValue() ? (oldSelf.?data.?videoColumn.hasValue() ? self.data.videoColumn == oldSelf.data.videoColumn : false) : !oldSelf.?data.?videoColumn.hasValue() || false'
              fieldPath: .data.videoColumn
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?captionColumn.hasValue() ? (oldSelf.?data.?captionColumn.hasValue() ? self.data.captionColumn == oldSelf.data.captionColumn : false) : !oldSelf.?data.?captionColumn.hasValue() || false'
              fieldPath: .data.captionColumn
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?ignoreColumns.hasValue() ? (oldSelf.?data.?ignoreColumns.hasValue() ? self.data.ignoreColumns == oldSelf.data.ignoreColumns : false) : !oldSelf.?data.?ignoreColumns.hasValue() || false'
              fieldPath: .data.ignoreColumns
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?filters.hasValue() ? (oldSelf.?data.?filters.hasValue() ? self.data.filters == oldSelf.data.filters : false) : !oldSelf.?data.?filters.hasValue() || false'
              fieldPath: .data.filters
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?segments.hasValue() ? (oldSelf.?data.?segments.hasValue() ? self.data.segments == oldSelf.data.segments : self.data.segments == true) : !oldSelf.?data.?segments.hasValue() || oldSelf.data.segments == true'
              fieldPath: .data.segments
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?windows.hasValue() ? (oldSelf.?data.?windows.hasValue() ? self.data.windows == oldSelf.data.windows : false) : !oldSelf.?data.?windows.hasValue() || false'
              fieldPath: .data.windows
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?windowSeconds.hasValue() ? (oldSelf.?data.?windowSeconds.hasValue() ? self.data.windowSeconds == oldSelf.data.windowSeconds : false) : !oldSelf.?data.?windowSeconds.hasValue() || false'
              fieldPath: .data.windowSeconds
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?maxWindows.hasValue() ? (oldSelf.?data.?maxWindows.hasValue() ? self.data.maxWindows == oldSelf.data.maxWindows : false) : !oldSelf.?data.?maxWindows.hasValue() || false'
              fieldPath: .data.maxWindows
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?cropBlackBars.hasValue() ? (oldSelf.?data.?cropBlackBars.hasValue() ? self.data.cropBlackBars == oldSelf.data.cropBlackBars : self.data.cropBlackBars == false) : !oldSelf.?data.?cropBlackBars.hasValue() || oldSelf.data.cropBlackBars == false'
              fieldPath: .data.cropBlackBars
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?leaveOut.hasValue() ? (oldSelf.?data.?leaveOut.hasValue() ? self.data.leaveOut == oldSelf.data.leaveOut : false) : !oldSelf.?data.?leaveOut.hasValue() || false'
              fieldPath: .data.leaveOut
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?masks.hasValue() ? (oldSelf.?data.?masks.hasValue() ? self.data.masks == oldSelf.data.masks : self.data.masks == true) : !oldSelf.?data.?masks.hasValue() || oldSelf.data.masks == true'
              fieldPath: .data.masks
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?maskFolder.hasValue() ? (oldSelf.?data.?maskFolder.hasValue() ? self.data.maskFolder == oldSelf.data.maskFolder : false) : !oldSelf.?data.?maskFolder.hasValue() || false'
              fieldPath: .data.maskFolder
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?controlFolder.hasValue() ? (oldSelf.?data.?controlFolder.hasValue() ? self.data.controlFolder == oldSelf.data.controlFolder : false) : !oldSelf.?data.?controlFolder.hasValue() || false'
              fieldPath: .data.controlFolder
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?triggerWord.hasValue() ? (oldSelf.?data.?triggerWord.hasValue() ? self.data.triggerWord == oldSelf.data.triggerWord : false) : !oldSelf.?data.?triggerWord.hasValue() || false'
              fieldPath: .data.triggerWord
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?fallbackCaption.hasValue() ? (oldSelf.?data.?fallbackCaption.hasValue() ? self.data.fallbackCaption == oldSelf.data.fallbackCaption : false) : !oldSelf.?data.?fallbackCaption.hasValue() || false'
              fieldPath: .data.fallbackCaption
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?captionPerLine.hasValue() ? (oldSelf.?data.?captionPerLine.hasValue() ? self.data.captionPerLine == oldSelf.data.captionPerLine : self.data.captionPerLine == false) : !oldSelf.?data.?captionPerLine.hasValue() || oldSelf.data.captionPerLine == false'
              fieldPath: .data.captionPerLine
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?buckets.hasValue() ? (oldSelf.?data.?buckets.hasValue() ? self.data.buckets == oldSelf.data.buckets : false) : !oldSelf.?data.?buckets.hasValue() || false'
              fieldPath: .data.buckets
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?resolutions.hasValue() ? (oldSelf.?data.?resolutions.hasValue() ? self.data.resolutions == oldSelf.data.resolutions : false) : !oldSelf.?data.?resolutions.hasValue() || false'
              fieldPath: .data.resolutions
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?frames.hasValue() ? (oldSelf.?data.?frames.hasValue() ? self.data.frames == oldSelf.data.frames : false) : !oldSelf.?data.?frames.hasValue() || false'
              fieldPath: .data.frames
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?mirror.hasValue() ? (oldSelf.?data.?mirror.hasValue() ? self.data.mirror == oldSelf.data.mirror : self.data.mirror == false) : !oldSelf.?data.?mirror.hasValue() || oldSelf.data.mirror == false'
              fieldPath: .data.mirror
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?repeats.hasValue() ? (oldSelf.?data.?repeats.hasValue() ? self.data.repeats == oldSelf.data.repeats : self.data.repeats == 1) : !oldSelf.?data.?repeats.hasValue() || oldSelf.data.repeats == 1'
              fieldPath: .data.repeats
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?lossWeight.hasValue() ? (oldSelf.?data.?lossWeight.hasValue() ? self.data.lossWeight == oldSelf.data.lossWeight : self.data.lossWeight == 1.0) : !oldSelf.?data.?lossWeight.hasValue() || oldSelf.data.lossWeight == 1.0'
              fieldPath: .data.lossWeight
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?source.hasValue() ? (oldSelf.?data.?source.hasValue() ? self.data.source == oldSelf.data.source : false) : !oldSelf.?data.?source.hasValue() || false'
              fieldPath: .data.source
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?sets.hasValue() ? (oldSelf.?data.?sets.hasValue() ? self.data.sets == oldSelf.data.sets : false) : !oldSelf.?data.?sets.hasValue() || false'
              fieldPath: .data.sets
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?captioner.hasValue() ? (oldSelf.?data.?captioner.hasValue() ? self.data.captioner == oldSelf.data.captioner : false) : !oldSelf.?data.?captioner.hasValue() || false'
              fieldPath: .data.captioner
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?textTokens.hasValue() ? (oldSelf.?data.?textTokens.hasValue() ? self.data.textTokens == oldSelf.data.textTokens : false) : !oldSelf.?data.?textTokens.hasValue() || false'
              fieldPath: .data.textTokens
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?fps.hasValue() ? (oldSelf.?data.?fps.hasValue() ? self.data.fps == oldSelf.data.fps : false) : !oldSelf.?data.?fps.hasValue() || false'
              fieldPath: .data.fps
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?vaePrecision.hasValue() ? (oldSelf.?data.?vaePrecision.hasValue() ? self.data.vaePrecision == oldSelf.data.vaePrecision : false) : !oldSelf.?data.?vaePrecision.hasValue() || false'
              fieldPath: .data.vaePrecision
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?vaeTiling.hasValue() ? (oldSelf.?data.?vaeTiling.hasValue() ? self.data.vaeTiling == oldSelf.data.vaeTiling : self.data.vaeTiling == "auto") : !oldSelf.?data.?vaeTiling.hasValue() || oldSelf.data.vaeTiling == "auto"'
              fieldPath: .data.vaeTiling
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?data.?textPrecision.hasValue() ? (oldSelf.?data.?textPrecision.hasValue() ? self.data.textPrecision == oldSelf.data.textPrecision : self.data.textPrecision == "bf16") : !oldSelf.?data.?textPrecision.hasValue() || oldSelf.data.textPrecision == "bf16"'
              fieldPath: .data.textPrecision
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?from.hasValue() ? (oldSelf.?train.?from.hasValue() ? self.train.from == oldSelf.train.from : false) : !oldSelf.?train.?from.hasValue() || false'
              fieldPath: .train.from
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?mode.hasValue() ? (oldSelf.?train.?mode.hasValue() ? self.train.mode == oldSelf.train.mode : self.train.mode == "lora") : !oldSelf.?train.?mode.hasValue() || oldSelf.train.mode == "lora"'
              fieldPath: .train.mode
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?modules.hasValue() ? (oldSelf.?train.?modules.hasValue() ? self.train.modules == oldSelf.train.modules : false) : !oldSelf.?train.?modules.hasValue() || false'
              fieldPath: .train.modules
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?lora.?rank.hasValue() ? (oldSelf.?train.?lora.?rank.hasValue() ? self.train.lora.rank == oldSelf.train.lora.rank : self.train.lora.rank == 64) : !oldSelf.?train.?lora.?rank.hasValue() || oldSelf.train.lora.rank == 64'
              fieldPath: .train.lora.rank
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?lora.?alpha.hasValue() ? (oldSelf.?train.?lora.?alpha.hasValue() ? self.train.lora.alpha == oldSelf.train.lora.alpha : false) : !oldSelf.?train.?lora.?alpha.hasValue() || false'
              fieldPath: .train.lora.alpha
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?lora.?targets.hasValue() ? (oldSelf.?train.?lora.?targets.hasValue() ? self.train.lora.targets == oldSelf.train.lora.targets : false) : !oldSelf.?train.?lora.?targets.hasValue() || false'
              fieldPath: .train.lora.targets
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?lora.?initial.hasValue() ? (oldSelf.?train.?lora.?initial.hasValue() ? self.train.lora.initial == oldSelf.train.lora.initial : false) : !oldSelf.?train.?lora.?initial.hasValue() || false'
              fieldPath: .train.lora.initial
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?globalBatchSize.hasValue() ? (oldSelf.?train.?globalBatchSize.hasValue() ? self.train.globalBatchSize == oldSelf.train.globalBatchSize : false) : !oldSelf.?train.?globalBatchSize.hasValue() || false'
              fieldPath: .train.globalBatchSize
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?train.?seed.hasValue() ? (oldSelf.?train.?seed.hasValue() ? self.train.seed == oldSelf.train.seed : self.train.seed == 0) : !oldSelf.?train.?seed.hasValue() || oldSelf.train.seed == 0'
              fieldPath: .train.seed
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?storage.?output.hasValue() ? (oldSelf.?storage.?output.hasValue() ? self.storage.output == oldSelf.storage.output : false) : !oldSelf.?storage.?output.hasValue() || false'
              fieldPath: .storage.output
              message: is part of the run's identity and cannot change; create a new VideoFinetune
            - rule: 'self.?validation.?holdoutClips.hasValue() ? (oldSelf.?validation.?holdoutClips.hasValue() ? self.validation.holdoutClips == oldSelf.validation.holdoutClips : self.validation.holdoutClips == 0) : !oldSelf.?validation.?holdoutClips.hasValue() || oldSelf.validation.holdoutClips == 0'
              fieldPath: .validation.holdoutClips
              message: is part of the run's identity and cannot change; create a new VideoFinetune
          status:
            type: object
            properties:
              phase:
                description: Where the run is.
                type: string
                enum:
                - Pending
                - Scanning
                - Analyzing
                - Captioning
                - Encoding
                - Queued
                - Training
                - Sampling
                - Restarting
                - Suspended
                - Succeeded
                - Failed
              message:
                description: What it is doing, or why not, in one sentence.
                type: string
              conditions:
                description: "Succeeded, Failed and Suspended. Reconciling until the spec has passed its scan, Ready from then on,\nand Stalled once the run has failed. ChangesUnused if the spec or the data has changed since the last\nstep of a run that has succeeded."
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  - observedGeneration
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
              observedSpec:
                description: A hash of those fields of that spec whose change restarts the run.
                type: string
              observedRetry:
                description: The last value of the retry annotation that was acted on.
                type: string
              progress:
                description: Done and total of the current stage, in clips, cache entries, steps or samples.
                type: string
              done:
                description: The first number of progress.
                type: integer
              total:
                description: The second number of progress.
                type: integer
              step:
                description: Optimizer steps done.
                type: integer
              savedStep:
                description: The step of the newest checkpoint.
                type: integer
              loss:
                description: The training loss, averaged over recent steps.
                type: number
              heldOutLoss:
                description: The last loss at fixed noise and timesteps.
                type: number
              heldOut:
                description: The held-out loss as text, marked (train) if it is measured on training clips.
                type: string
              standing:
                description: The exact loss on held-out clips of a run that has paused or ended, by which a sweep ranks it.
                type: object
                required:
                - step
                - loss
                - measure
                properties:
                  step:
                    type: integer
                  loss:
                    type: number
                  measure:
                    description: A digest of what the loss was measured on. Two losses compare if these are equal.
                    type: string
                  isRejected:
                    description: Whether the verdict on the run's samples rejects that step.
                    type: boolean
              recommendedStep:
                description: The step to ship, by the scores of the samples so far.
                type: integer
              recommendedStrength:
                description: The strength at which to use that step.
                type: number
              verdict:
                description: Why that step is recommended, or why none is.
                type: string
              timeLeft:
                description: Until the current stage ends, at its recent pace.
                type: string
              secondsLeft:
                description: timeLeft as a number.
                type: integer
              network:
                description: The all-reduce bandwidth and the transport that the gang measured when it started.
                type: string
              gigabytesPerSecond:
                description: The bandwidth in network as a number.
                type: number
              goodput:
                description: The share of the gang's GPU time that trained, and where the rest went.
                type: string
              trainingShare:
                description: The first share in goodput as a number, from 0 to 1.
                type: number
              gpuSeconds:
                description: How long the pods of each stage have held GPUs, summed over the GPUs and all attempts.
                type: object
                properties:
                  caption:
                    type: integer
                  encode:
                    type: integer
                  train:
                    type: integer
                  sample:
                    type: integer
              gpuHours:
                description: The sum of gpuSeconds, in hours.
                type: number
              cost:
                description: What those GPUs have cost, at the price of the pool.
                type: number
              currency:
                description: The currency of cost.
                type: string
              straggler:
                description: A rank that is steadily slower than its peers, and its node.
                type: string
              nodes:
                description: The gang's size, while that is less than compute.nodes.
                type: integer
              warning:
                description: Something that does not stop the run, but should be looked at.
                type: string
              startedAt:
                description: When the run started or was last retried. The deadline counts from here.
                type: string
                format: date-time
              finishedAt:
                description: When it succeeded or failed. The time to live counts from here.
                type: string
                format: date-time
              export:
                description: Where the final weights are.
                type: string
              storage:
                description: Where the store is, if the pool has defaults for that.
                type: object
                properties:
                  endpoint:
                    type: string
                  region:
                    type: string
                  addressingStyle:
                    type: string
                    enum:
                    - path
                    - virtual
              stage:
                description: The stage that should be running.
                type: string
                enum:
                - scan
                - analyze
                - caption
                - encode
                - seal
                - train
                - sample
                - finish
              attempt:
                description: Counts the run's Jobs. The current one is named <name>-<stage>-<attempt>.
                type: integer
              failures:
                description: Attempts in a row that failed without saving anything new.
                type: integer
              rescans:
                description: Times in a row that the run went back to its scan without saving a new checkpoint.
                type: integer
              lastFailure:
                description: Why the current stage was last restarted.
                type: string
              restartsInPlace:
                description: Times that the last gang's ranks were started anew in their pods.
                type: integer
              suspectNodes:
                description: Nodes that were blamed for a failure of this run. Later attempts prefer others.
                type: array
                items:
                  type: string
              avoidedNodes:
                description: Suspect nodes that this run's GPU pods must stay off, unless they find no others in time.
                type: array
                items:
                  type: string
              excludedNodes:
                description: Nodes that no run may use at present.
                type: array
                items:
                  type: string
              gangSizes:
                description: The numbers of nodes below compute.nodes on which the run can train.
                type: array
                items:
                  type: integer
              growAfter:
                description: From this time, a gang that is too small asks for all its nodes again when it restarts.
                type: string
                format: date-time
              failedPlacements:
                description: Times in a row that the gang let go of its nodes, because it got only some.
                type: integer
              queueTimeoutAt:
                description: When the queue last took the GPUs back from pods that did not start. Each time counts as a failure.
                type: string
                format: date-time
              heldOutput:
                description: Set from the first scan that passed until the run ends. No other run can take the output meanwhile.
                type: object
                required:
                - digest
                - since
                properties:
                  digest:
                    description: A hash of the output and its endpoint.
                    type: string
                  since:
                    type: string
                    format: date-time
                  isUnproven:
                    description: Whether each scan that passed had the run's own compute.image, or may have gone to another store.
                    type: boolean
              countedUntil:
                description: The time up to which gpuSeconds has been counted.
                type: string
                format: date-time
              isUnannounced:
                description: Whether the webhook has yet to be told that the run has ended.
                type: boolean
              notBefore:
                description: The end of the back-off before the next attempt.
                type: string
                format: date-time
              trainerImage:
                description: The image of the first complete scan, with its digest. The run keeps it through operator upgrades.
                type: string
              pool:
                description: The pool in which the spec was last placed.
                type: string
              plan:
                description: What the scan found left to do.
                type: object
                properties:
                  complete:
                    type: boolean
                  trained:
                    description: Only samples are left to render.
                    type: boolean
                  pausedAt:
                    description: The step at which the run rests because of `pauseAtStep`. A gang that gets there says so too.
                    type: integer
                  analyzePods:
                    type: integer
                  captionPods:
                    description: After either of these the run is scanned again, and only then is the rest planned.
                    type: integer
                  caption:
                    description: The least that one pod must have for this model.
                    type: object
                    properties:
                      memoryBytes:
                        type: integer
                      scratchBytes:
                        type: integer
                  encodePods:
                    type: integer
                  encode:
                    description: The least that one pod must have for this model.
                    type: object
                    properties:
                      memoryBytes:
                        type: integer
                      scratchBytes:
                        type: integer
                  train:
                    description: The least that one pod must have for this model.
                    type: object
                    properties:
                      memoryBytes:
                        type: integer
                      scratchBytes:
                        type: integer
                  sample:
                    description: Unset if there are no prompts.
                    type: object
                    properties:
                      memoryBytes:
                        type: integer
                      scratchBytes:
                        type: integer
                  samplePods:
                    type: integer
                  warning:
                    description: A warning that the model may not fit. It holds until the first step.
                    type: string
                  storeWarning:
                    description: A warning that the store lacks a feature on which the run relies.
                    type: string
                  inputWarning:
                    description: A warning that the spec or the dataset may not say what was meant.
                    type: string
                  isStoreRedirected:
                    description: Whether the pod's environment may have led the scan to another store than the spec names.
                    type: boolean
                  unusedChanges:
                    description: A warning that the spec or the dataset changed after the last step, too late to reach the weights.
                    type: string
                  smallerGangs:
                    description: The numbers of nodes, down to `compute.minNodes`, on which the run fits and keeps all ranks busy.
                    type: array
                    items:
                      type: integer
                  trainsOnAnySize:
                    description: Whether a gang of any size from the least of those chooses its own parallel layout, with no scan.
                    type: boolean
              previews:
                description: The Jobs that render validation samples beside the training gang.
                type: object
                properties:
                  due:
                    description: The newest step that training has offered.
                    type: integer
                  taken:
                    description: The step that was due when the last Job started.
                    type: integer
                  jobs:
                    description: Counts the Jobs. The last one is named <name>-preview-<jobs>.
                    type: integer
                  active:
                    description: Whether that Job should be running.
                    type: boolean
                  note:
                    description: What they are doing, or why not.
                    type: string
            default:
              observedGeneration: 0
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$')
          message: metadata.name must be at most 48 lower-case letters, digits and hyphens, and start with a letter
