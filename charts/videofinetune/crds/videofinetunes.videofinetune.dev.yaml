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
                description: The model that the run starts from, and the task that it is trained for.
                type: object
                required:
                - source
                properties:
                  source:
                    description: 'The model to fine-tune: a Hugging Face Hub id, an `s3://` prefix or a folder, in diffusers layout.'
                    type: string
                    minLength: 1
                    maxLength: 1024
                  revision:
                    description: "The branch, tag or commit of a model on the Hugging Face Hub. The run's first scan pins it to a commit.\nIf unset, `main` is used."
                    type: string
                    minLength: 1
                    maxLength: 256
                  task:
                    description: "What the model is trained to do. If unset, the task is read from the model's files. Set it for a model\nthat serves several tasks, such as LTX or Wan TI2V."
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
                    description: "For the task `videoToVideo`, the factor by which the reference video is smaller than the target in\nheight and width. If unset, the factor is 1."
                    type: integer
                    minimum: 1
                    maximum: 8
                  givenFrames:
                    description: "For the task `videoExtension`, the number of frames at the start of a clip that the model is given. It\nlearns to produce the rest. If unset, 57 frames are given."
                    type: integer
                    minimum: 1
                    maximum: 4096
                  expert:
                    description: "Which of the two denoisers of Wan 2.2 A14B is trained. With `both`, each denoiser takes every step.\nThat model needs this field, and all others need it unset."
                    type: string
                    enum:
                    - highNoise
                    - lowNoise
                    - both
                  denoiser:
                    description: "Weights that replace the denoiser of `model.source`: an earlier run's full export, or one safetensors\nfile in the naming of diffusers, the model's makers or ComfyUI. If unset, the source's own denoiser is\nused."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  adapters:
                    description: "Frozen LoRAs that are applied to the model beneath the LoRA that is trained. The export is one LoRA\nthat includes them. If unset, none is applied."
                    type: array
                    minItems: 1
                    maxItems: 8
                    items:
                      type: object
                      required:
                      - source
                      properties:
                        source:
                          description: "The location of the frozen LoRA: a safetensors file, a folder that has one, or another run's export.\nThe run keeps its own copy."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        strength:
                          description: The factor by which this frozen LoRA is multiplied, in training and in the export. The default is 1.
                          type: number
                          minimum: -10
                          maximum: 10
                        trainingOnly:
                          description: "Whether this frozen LoRA is left out of samples and exports. Set it for an assistant adapter, which\nundoes a model's distillation during training. The default is false."
                          type: boolean
                        expert:
                          description: "The one expert of Wan 2.2 A14B to which this frozen LoRA is applied. If unset, `source` must have a\nLoRA for each expert that is trained."
                          type: string
                          enum:
                          - highNoise
                          - lowNoise
                  secretName:
                    description: "The name of a Secret whose `HF_TOKEN` opens a gated or private model or captioner on the Hugging Face\nHub. Leave it unset for public models."
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                x-kubernetes-validations:
                - rule: "!has(self.referenceDownscale) || self.?task.orValue('') == 'videoToVideo'"
                  message: 'referenceDownscale needs task: videoToVideo'
                - rule: "!has(self.givenFrames) || self.?task.orValue('') == 'videoExtension'"
                  message: 'givenFrames needs task: videoExtension'
              data:
                description: The clips that the run learns from, and how they are cut and encoded.
                type: object
                properties:
                  layout:
                    description: "How the dataset lists its clips and their captions. With `auto`, the layout is detected from the files.\nThe default is `auto`."
                    type: string
                    enum:
                    - auto
                    - sidecars
                    - lists
                    - table
                    - webdataset
                  videoRoot:
                    description: "The `s3://` prefix or folder at which the paths in the dataset's index file start. If unset, they start\nat the index file's own folder."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  stripPrefix:
                    description: "A prefix to remove from each path in the dataset's index file, such as a folder of the machine on which\nthe index was written. If unset, nothing is removed."
                    type: string
                    minLength: 1
                    maxLength: 1024
                  quoting:
                    description: "What quotation marks mean in a CSV or TSV file. With `standard` they enclose a cell, and with `none`\nthey are part of its text. If unset, a table is refused if its quotation marks may have cut or joined\ncells by mistake."
                    type: string
                    enum:
                    - standard
                    - none
                  videoColumn:
                    description: "The name of the table's column that has the clips' paths. If unset, the column is recognised by its\nname."
                    type: string
                    minLength: 1
                    maxLength: 256
                  captionColumn:
                    description: "The name of the table's column that has the captions, or of that field in a tar shard's JSON files. If\nunset, the column or field is recognised by its name."
                    type: string
                    minLength: 1
                    maxLength: 256
                  ignoreColumns:
                    description: "The table's columns that must not be interpreted by their names, such as a `weight` in kilograms. If\nunset, every column with a known name is used."
                    type: array
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                  filters:
                    description: "Numeric ranges that select what is trained on. A table's row or a video's window is used only if it\npasses every filter. If unset, nothing is filtered."
                    type: array
                    maxItems: 16
                    items:
                      type: object
                      required:
                      - column
                      properties:
                        column:
                          description: "The name of the table's numeric column that the filter tests. `motion`, `sharpness` and `brightness`\nare measured in the footage if the table has no column of that name."
                          type: string
                          minLength: 1
                          maxLength: 256
                        min:
                          description: The lowest value that passes the filter. If unset, there is no lower limit.
                          type: number
                        max:
                          description: The highest value that passes the filter. If unset, there is no upper limit.
                          type: number
                  segments:
                    description: Whether a table's columns of start and end times cut its videos into segments. The default is true.
                    type: boolean
                  windows:
                    description: "Which windows, or stretches, of a long video are trained on. `first` takes the video's start, `all`\ncovers the whole video, `shots` takes windows that lie within one shot, and `random` takes a different\nwindow in each epoch. If unset, the value is `all` when `windowSeconds` is set or the source is one video,\nand otherwise `first`."
                    type: string
                    enum:
                    - first
                    - all
                    - shots
                    - random
                  windowSeconds:
                    description: "The time from the start of one window to the start of the next, in seconds, with `windows: all`. If\nunset, each window starts where the last one ends."
                    type: number
                    minimum: 0.1
                    maximum: 86400
                  maxWindows:
                    description: "The most windows that are taken from one video or segment. They are spread over its length. If unset,\nthe limit is 8 with `windows: random`, and otherwise there is none."
                    type: integer
                    minimum: 1
                    maximum: 100000
                  cropBlackBars:
                    description: "Whether black bars above and below the picture, or at its sides, are cropped away. The default is\nfalse."
                    type: boolean
                  leaveOut:
                    description: "The kinds of window that are not trained on: `black` windows, `frozen` windows in which nothing moves,\nand `duplicate` windows that look like an earlier one. If unset, all three kinds are kept."
                    type: array
                    maxItems: 3
                    items:
                      type: string
                      enum:
                      - black
                      - frozen
                      - duplicate
                  masks:
                    description: "Whether loss masks weight the loss. They come from a table's column of masks, or from mask files beside\nthe clips. The default is true."
                    type: boolean
                  maskFolder:
                    description: "The folder that has each clip's loss mask under the clip's name. A relative path starts at the source,\nas in `stills_masks` or `../stills_masks`. If unset, the folder is `masks`."
                    type: string
                    minLength: 1
                    maxLength: 1024
                  controlFolder:
                    description: "The folder within the source that has each clip's control video under the clip's name. For picture\nediting, it has the original pictures. If unset, the folder is recognised by its name."
                    type: string
                    minLength: 1
                    maxLength: 256
                  triggerWord:
                    description: "The word that names the subject in captions. It replaces `[trigger]`, or else goes in front of a\ncaption that lacks the word. A set opts out with `\"\"`. If unset, there is no trigger word."
                    type: string
                    maxLength: 256
                  fallbackCaption:
                    description: "The caption for clips whose own caption is absent or empty. If this field and `data.captioner` are both\nunset, those clips are rejected."
                    type: string
                    maxLength: 4096
                  captionPerLine:
                    description: "Whether each line of a caption is a separate caption. Each use of the clip in training then picks one\nof them. The default is false."
                    type: boolean
                  buckets:
                    description: "The shapes to which clips are scaled and cropped. If `buckets`, `resolutions` and `frames` are all\nunset, clips get the model's native shape."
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
                          description: The length of the bucket's clips, in frames.
                          type: integer
                          minimum: 1
                          maximum: 4096
                        height:
                          description: The height of the bucket's clips, in pixels.
                          type: integer
                          minimum: 1
                          maximum: 8192
                        width:
                          description: The width of the bucket's clips, in pixels.
                          type: integer
                          minimum: 1
                          maximum: 8192
                  resolutions:
                    description: "The picture sizes of buckets that follow the footage's aspect ratios, in place of `buckets`. Each is\nthe side of a square with the same area, in pixels. If unset while `frames` is set, the buckets have the\nmodel's native area."
                    type: array
                    minItems: 1
                    maxItems: 4
                    items:
                      type: integer
                      minimum: 8
                      maximum: 8192
                  frames:
                    description: "The lengths of buckets that follow the footage's aspect ratios, in frames, in place of `buckets`. If\nunset while `resolutions` is set, the buckets have the model's native length."
                    type: array
                    minItems: 1
                    maxItems: 8
                    items:
                      type: integer
                      minimum: 1
                      maximum: 4096
                  mirror:
                    description: "Whether a clip is flipped from left to right in half of its uses, together with its masks and\nconditions. Each clip is then encoded twice. The default is false."
                    type: boolean
                  repeats:
                    description: "How many times each example is trained on in an epoch. A table's column of repeats multiplies this\nnumber. The default is 1."
                    type: integer
                    minimum: 1
                    maximum: 1000
                  lossWeight:
                    description: "The factor by which each example's loss is multiplied. A table's column of weights multiplies this\nfactor. The default is 1."
                    type: number
                    maximum: 1000
                    minimum: 0
                    exclusiveMinimum: true
                  source:
                    description: "The location of the dataset: an `s3://` prefix, a folder, or one file, which may be an index, a tar\nshard or a long video. Exactly one of `data.source` and `data.sets` must be set."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  sets:
                    description: "Several sources of clips, each with its own settings, in place of `data.source`. A setting that a set\nleaves unset is inherited from the field of the same name in `data`."
                    type: array
                    minItems: 1
                    maxItems: 32
                    items:
                      type: object
                      required:
                      - source
                      properties:
                        layout:
                          description: "How the dataset lists its clips and their captions. With `auto`, the layout is detected from the files.\nThe default is `auto`."
                          type: string
                          enum:
                          - auto
                          - sidecars
                          - lists
                          - table
                          - webdataset
                        videoRoot:
                          description: "The `s3://` prefix or folder at which the paths in the dataset's index file start. If unset, they start\nat the index file's own folder."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        stripPrefix:
                          description: "A prefix to remove from each path in the dataset's index file, such as a folder of the machine on which\nthe index was written. If unset, nothing is removed."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                        quoting:
                          description: "What quotation marks mean in a CSV or TSV file. With `standard` they enclose a cell, and with `none`\nthey are part of its text. If unset, a table is refused if its quotation marks may have cut or joined\ncells by mistake."
                          type: string
                          enum:
                          - standard
                          - none
                          nullable: true
                        videoColumn:
                          description: "The name of the table's column that has the clips' paths. If unset, the column is recognised by its\nname."
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        captionColumn:
                          description: "The name of the table's column that has the captions, or of that field in a tar shard's JSON files. If\nunset, the column or field is recognised by its name."
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        ignoreColumns:
                          description: "The table's columns that must not be interpreted by their names, such as a `weight` in kilograms. If\nunset, every column with a known name is used."
                          type: array
                          maxItems: 64
                          items:
                            type: string
                            minLength: 1
                            maxLength: 256
                          nullable: true
                        filters:
                          description: "Numeric ranges that select what is trained on. A table's row or a video's window is used only if it\npasses every filter. If unset, nothing is filtered."
                          type: array
                          maxItems: 16
                          items:
                            type: object
                            required:
                            - column
                            properties:
                              column:
                                description: "The name of the table's numeric column that the filter tests. `motion`, `sharpness` and `brightness`\nare measured in the footage if the table has no column of that name."
                                type: string
                                minLength: 1
                                maxLength: 256
                              min:
                                description: The lowest value that passes the filter. If unset, there is no lower limit.
                                type: number
                              max:
                                description: The highest value that passes the filter. If unset, there is no upper limit.
                                type: number
                          nullable: true
                        segments:
                          description: Whether a table's columns of start and end times cut its videos into segments. The default is true.
                          type: boolean
                        windows:
                          description: "Which windows, or stretches, of a long video are trained on. `first` takes the video's start, `all`\ncovers the whole video, `shots` takes windows that lie within one shot, and `random` takes a different\nwindow in each epoch. If unset, the value is `all` when `windowSeconds` is set or the source is one video,\nand otherwise `first`."
                          type: string
                          enum:
                          - first
                          - all
                          - shots
                          - random
                          nullable: true
                        windowSeconds:
                          description: "The time from the start of one window to the start of the next, in seconds, with `windows: all`. If\nunset, each window starts where the last one ends."
                          type: number
                          minimum: 0.1
                          maximum: 86400
                          nullable: true
                        maxWindows:
                          description: "The most windows that are taken from one video or segment. They are spread over its length. If unset,\nthe limit is 8 with `windows: random`, and otherwise there is none."
                          type: integer
                          minimum: 1
                          maximum: 100000
                          nullable: true
                        cropBlackBars:
                          description: "Whether black bars above and below the picture, or at its sides, are cropped away. The default is\nfalse."
                          type: boolean
                        leaveOut:
                          description: "The kinds of window that are not trained on: `black` windows, `frozen` windows in which nothing moves,\nand `duplicate` windows that look like an earlier one. If unset, all three kinds are kept."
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
                          description: "Whether loss masks weight the loss. They come from a table's column of masks, or from mask files beside\nthe clips. The default is true."
                          type: boolean
                        maskFolder:
                          description: "The folder that has each clip's loss mask under the clip's name. A relative path starts at the source,\nas in `stills_masks` or `../stills_masks`. If unset, the folder is `masks`."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          nullable: true
                        controlFolder:
                          description: "The folder within the source that has each clip's control video under the clip's name. For picture\nediting, it has the original pictures. If unset, the folder is recognised by its name."
                          type: string
                          minLength: 1
                          maxLength: 256
                          nullable: true
                        triggerWord:
                          description: "The word that names the subject in captions. It replaces `[trigger]`, or else goes in front of a\ncaption that lacks the word. A set opts out with `\"\"`. If unset, there is no trigger word."
                          type: string
                          maxLength: 256
                          nullable: true
                        fallbackCaption:
                          description: "The caption for clips whose own caption is absent or empty. If this field and `data.captioner` are both\nunset, those clips are rejected."
                          type: string
                          maxLength: 4096
                          nullable: true
                        captionPerLine:
                          description: "Whether each line of a caption is a separate caption. Each use of the clip in training then picks one\nof them. The default is false."
                          type: boolean
                        buckets:
                          description: "The shapes to which clips are scaled and cropped. If `buckets`, `resolutions` and `frames` are all\nunset, clips get the model's native shape."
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
                                description: The length of the bucket's clips, in frames.
                                type: integer
                                minimum: 1
                                maximum: 4096
                              height:
                                description: The height of the bucket's clips, in pixels.
                                type: integer
                                minimum: 1
                                maximum: 8192
                              width:
                                description: The width of the bucket's clips, in pixels.
                                type: integer
                                minimum: 1
                                maximum: 8192
                        resolutions:
                          description: "The picture sizes of buckets that follow the footage's aspect ratios, in place of `buckets`. Each is\nthe side of a square with the same area, in pixels. If unset while `frames` is set, the buckets have the\nmodel's native area."
                          type: array
                          minItems: 1
                          maxItems: 4
                          items:
                            type: integer
                            minimum: 8
                            maximum: 8192
                          nullable: true
                        frames:
                          description: "The lengths of buckets that follow the footage's aspect ratios, in frames, in place of `buckets`. If\nunset while `resolutions` is set, the buckets have the model's native length."
                          type: array
                          minItems: 1
                          maxItems: 8
                          items:
                            type: integer
                            minimum: 1
                            maximum: 4096
                          nullable: true
                        mirror:
                          description: "Whether a clip is flipped from left to right in half of its uses, together with its masks and\nconditions. Each clip is then encoded twice. The default is false."
                          type: boolean
                        repeats:
                          description: "How many times each example is trained on in an epoch. A table's column of repeats multiplies this\nnumber. The default is 1."
                          type: integer
                          minimum: 1
                          maximum: 1000
                        lossWeight:
                          description: "The factor by which each example's loss is multiplied. A table's column of weights multiplies this\nfactor. The default is 1."
                          type: number
                          maximum: 1000
                          minimum: 0
                          exclusiveMinimum: true
                        source:
                          description: The location of the set's clips, in any form that `data.source` takes.
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        name:
                          description: "The name that reports and charts give the set. If unset, the name is the last part of the set's\nsource."
                          type: string
                          pattern: ^[A-Za-z0-9][-_.A-Za-z0-9]*$
                          maxLength: 40
                        captionDropout:
                          description: "The share of this set's examples, from 0 to 1, that are trained with the empty prompt in place of their\ncaption. If unset, `train.captionDropout` applies."
                          type: number
                          minimum: 0
                          maximum: 1
                      x-kubernetes-validations:
                      - rule: '!has(self.buckets) || !has(self.resolutions) && !has(self.frames)'
                        message: set either buckets, or resolutions and frames
                      - rule: "!has(self.windowSeconds) || self.?windows.orValue('all') == 'all'"
                        message: 'windowSeconds needs windows: all'
                  captioner:
                    description: A model that writes a caption for each window that has none. If unset, no captions are generated.
                    type: object
                    properties:
                      source:
                        description: "The vision-language model that writes the missing captions: a Hugging Face Hub id, an `s3://` prefix or\na folder, in transformers' layout. The default is `Qwen/Qwen2.5-VL-7B-Instruct`."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      revision:
                        description: The branch, tag or commit of a captioner on the Hugging Face Hub. If unset, `main` is used.
                        type: string
                        minLength: 1
                        maxLength: 256
                      prompt:
                        description: "The instruction that the captioner is given. If unset, the captioner is asked for one paragraph on the\nsubject, its motion, the setting and the camera."
                        type: string
                        minLength: 1
                        maxLength: 4096
                      frames:
                        description: The number of frames of each window that the captioner is shown. The default is 8.
                        type: integer
                        minimum: 1
                        maximum: 32
                      maxTokens:
                        description: "The length of the captioner's longest answer, in tokens. An answer that is cut off loses its unfinished\nsentence. The default is 200."
                        type: integer
                        minimum: 8
                        maximum: 2048
                  textTokens:
                    description: "The length at which captions are cut off, in tokens. If unset, the length is that of the model's\ndiffusers pipeline."
                    type: integer
                    minimum: 8
                    maximum: 4096
                  fps:
                    description: "The rate at which frames are taken from a clip, in frames a second. If unset, the model's native rate\nis used."
                    type: number
                    maximum: 240
                    minimum: 0
                    exclusiveMinimum: true
                  vaePrecision:
                    description: "The precision of the VAE, of any picture encoder, and of their cached output. If unset, the model\nfamily's usual precision is used."
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  vaeTiling:
                    description: "Whether the VAE encodes clips in tiles, which saves memory, costs time and changes the latents. With\n`auto`, only buckets that would not fit a GPU of 80 GB are tiled. The default is `auto`."
                    type: string
                    enum:
                    - auto
                    - always
                    - never
                  textPrecision:
                    description: The precision of the text encoder and of its cached output. The default is `bf16`.
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  maxRejectedPercent:
                    description: "The percentage of the listed clips that may be broken or unusable. The run fails if there are more. The\ndefault is 5."
                    type: number
                    minimum: 0
                    maximum: 100
                  maxMissingPercent:
                    description: "The percentage of the listed clips whose file may be missing. The run fails if there are more. With\n100, it trains on whatever exists. The default is 0."
                    type: number
                    minimum: 0
                    maximum: 100
                  decodeTimeoutSeconds:
                    description: "How long one clip may take to decode, in seconds, before it is rejected. Time spent waiting for the\nstore does not count. The default is 300."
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
                description: What the run trains, for how long, and with which hyperparameters.
                type: object
                properties:
                  from:
                    description: "Makes this run a fork, which continues from a checkpoint of another run and leaves that run unchanged.\nIf unset, the run starts at step 0."
                    type: object
                    required:
                    - run
                    properties:
                      run:
                        description: "The output of the parent run. This run continues from the parent's checkpoint, with its weights,\noptimizer state and step."
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches('^(s3://[^/]|/)')
                          message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                      step:
                        description: "The step of the parent's checkpoint that this run continues from. If unset, the newest checkpoint is\nused."
                        type: integer
                        minimum: 1
                        maximum: 99999999
                  mode:
                    description: "Whether the run trains a LoRA (`lora`) or the denoiser's own weights (`full`). The default is\n`lora`."
                    type: string
                    enum:
                    - lora
                    - full
                  modules:
                    description: "In full mode, only the parameters whose names contain one of these texts, such as `attn1`, are trained.\nIf unset, all are trained."
                    type: array
                    minItems: 1
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                  lora:
                    description: The rank, the layers and the starting weights of the LoRA that is trained.
                    type: object
                    properties:
                      rank:
                        description: The rank of the LoRA. If unset, the rank is that of `train.lora.initial`, or else 64.
                        type: integer
                        minimum: 1
                        maximum: 4096
                      alpha:
                        description: "The LoRA's alpha: its output is scaled by alpha / rank. If unset, alpha equals the rank."
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      targets:
                        description: "The linear layers that the LoRA adapts, by the ends of their names, where `*` matches anything. If\nunset, it adapts the model family's usual layers, and all that `train.lora.initial` adapts."
                        type: array
                        minItems: 1
                        maxItems: 64
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                      dropout:
                        description: The share of the LoRA's inputs, from 0 to 1, that are dropped in training. The default is 0.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      initial:
                        description: "A LoRA whose weights training starts from: a safetensors file, a peft adapter's folder, or an earlier\nrun's export. If unset, a new LoRA is trained."
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches('^(s3://[^/]|/)')
                          message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  textEncoder:
                    description: "Trains the text encoder too, as a LoRA or in full like the denoiser. The section cannot be added to a\nstarted run or removed from one. If unset, the text encoder is frozen."
                    type: object
                    properties:
                      learningRate:
                        description: The text encoder's learning rate. If unset, `train.learningRate` is used.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  preservation:
                    description: "Keeps a subject out of other prompts: the model is held to the base model's predictions for captions in\nwhich a class word replaces the trigger word. If unset, nothing is preserved."
                    type: object
                    required:
                    - classWord
                    properties:
                      classWord:
                        description: The word that replaces the trigger word in the preserved captions, such as `person`.
                        type: string
                        minLength: 1
                        maxLength: 256
                      weight:
                        description: The factor by which the loss on the captions with the class word is multiplied. The default is 1.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  guidedTarget:
                    description: "Trains towards a target that includes guidance, so that a base model whose guidance is distilled keeps\nit. If unset, the target is the plain one, except that MiniMax-H3 gets this section unless it has an\nassistant adapter."
                    type: object
                    properties:
                      scale:
                        description: The scale of the guidance that was distilled into the base model. The default is 3.5.
                        type: number
                        maximum: 100
                        minimum: 1
                        exclusiveMinimum: true
                      minLevel:
                        description: "The noise level, after the shift, below which the training target has no guidance. At low levels\nguidance would amplify little but noise. The default is 0.35, or 0.68 for MiniMax-H3."
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                  distillation:
                    description: "Trains a student that samples in a few steps. Its teacher is the model with its `model.adapters`. If\nunset, the run does not distil."
                    type: object
                    properties:
                      steps:
                        description: "The number of denoising steps in which the student samples, without guidance. It cannot change once the\nrun has started. The default is 4."
                        type: integer
                        minimum: 1
                        maximum: 16
                      shift:
                        description: "The factor by which the student's evenly spaced noise levels are shifted. It cannot change once the run\nhas started. The default is 5."
                        type: number
                        minimum: 0.1
                        maximum: 20
                      guidanceScale:
                        description: "The scale of the teacher's guidance, whose effect the student learns. A scale of 1 turns guidance off.\nThe default is 4."
                        type: number
                        minimum: 1
                        maximum: 100
                      negativePrompt:
                        description: The text that the teacher's guidance steers away from. The default is the empty prompt.
                        type: string
                        maxLength: 4096
                      criticUpdates:
                        description: "How many times the critic is updated for each update of the student. The critic is a second model that\nlearns to denoise the student's samples. The default is 5."
                        type: integer
                        minimum: 1
                        maximum: 20
                      criticLearningRate:
                        description: "The critic's learning rate, which follows the same schedule as the student's. If unset,\n`train.learningRate` is used."
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  preference:
                    description: "Teaches the model to prefer each example to the clip in the table's `rejected` column. If unset, that\ncolumn is not used."
                    type: object
                    properties:
                      beta:
                        description: "How closely preference training holds the model to its starting weights. With a higher value, a smaller\nchange settles each pair. The default is 500."
                        type: number
                        maximum: 100000
                        minimum: 0
                        exclusiveMinimum: true
                      preferredWeight:
                        description: "The weight of a plain training loss on the preferred clip, which keeps the model from getting worse at\nboth clips of a pair. The default is 1."
                        type: number
                        minimum: 0
                        maximum: 100000
                  steps:
                    description: "The length of the run, in optimizer steps. Raise it to continue a finished run. A fork counts its\nparent's steps too. Exactly one of `train.steps` and `train.epochs` must be set."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  epochs:
                    description: "The length of the run in epochs, in place of `train.steps`. An epoch uses each example `data.repeats`\ntimes."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  globalBatchSize:
                    description: "The number of clips in one optimizer step, over all ranks. If unset, it is fixed when the run first\nstarts, at one micro-batch for each rank, or for each group of `compute.contextParallel` ranks if that is\nset."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  microBatchSize:
                    description: The number of clips in one forward pass of one rank. The default is 1.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  learningRate:
                    description: "The learning rate after the warm-up. If unset, it is 1e-4 for a LoRA, 1e-5 in full mode, and 1 for\nProdigy."
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  warmupSteps:
                    description: "The number of steps over which the learning rate rises linearly to `train.learningRate`. The default is\n0."
                    type: integer
                    minimum: 0
                    maximum: 99999999
                  schedule:
                    description: How the learning rate falls after the warm-up.
                    type: object
                    properties:
                      shape:
                        description: The curve along which the learning rate falls after the warm-up. The default is `constant`.
                        type: string
                        enum:
                        - constant
                        - linear
                        - cosine
                      decaySteps:
                        description: "The step at which the learning rate reaches its final value. If unset, that is the run's last step, and\nsteps that are added later get a decay of their own."
                        type: integer
                        minimum: 1
                        maximum: 99999999
                      finalFraction:
                        description: "The share of `train.learningRate`, from 0 to 1, to which a `linear` or `cosine` schedule falls. The\ndefault is 0.1."
                        type: number
                        minimum: 0
                        maximum: 1
                      restarts:
                        description: "How many times the learning rate returns to `train.learningRate` and falls again, in equal cycles up to\n`decaySteps`. If unset, the rate falls once."
                        type: integer
                        minimum: 0
                        maximum: 99999999
                    x-kubernetes-validations:
                    - rule: self.?restarts.orValue(0) == 0 || self.?shape.orValue('constant') != 'constant'
                      message: 'restarts needs a shape that falls: cosine or linear'
                  optimizer:
                    description: The optimizer and its hyperparameters.
                    type: object
                    properties:
                      name:
                        description: "The optimizer to use. `adamw8bit` keeps each of AdamW's moments in one byte. `prodigy` finds its own\nstep size, which `train.learningRate` multiplies. A started run can change between the two AdamWs, but not\nto or from Prodigy. The default is `adamw`."
                        type: string
                        enum:
                        - adamw
                        - adamw8bit
                        - prodigy
                      beta1:
                        description: The decay of the optimizer's running mean of the gradient. The default is 0.9.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      beta2:
                        description: The decay of the optimizer's running mean of the squared gradient. The default is 0.95.
                        type: number
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                      epsilon:
                        description: The constant that the optimizer adds to the denominator of each update. The default is 1e-8.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      weightDecay:
                        description: The factor of the optimizer's decoupled weight decay. The default is 0.0001.
                        type: number
                        minimum: 0
                      maxGradNorm:
                        description: The global norm to which the gradients are clipped. The default is 1.
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                  ema:
                    description: "Keeps an exponential moving average of the weights, which is then what is validated, exported and\nsampled. If unset, no average is kept."
                    type: object
                    properties:
                      decay:
                        description: "The decay of the weights' moving average at each step. The average spans about 1 / (1 - decay) steps.\nThe default is 0.999."
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 1
                        exclusiveMaximum: true
                  precision:
                    description: "The precision in which the denoiser computes. The optimizer, the noising and the loss always use fp32.\nThe default is `bf16`."
                    type: string
                    enum:
                    - bf16
                    - fp16
                    - fp32
                  basePrecision:
                    description: "Quantizes the frozen weights under a LoRA to one byte each. The export is still for the unquantized\nmodel. If unset, the frozen weights stay in `train.precision`."
                    type: string
                    enum:
                    - fp8
                    - int8
                  fp8Matmul:
                    description: "Whether the frozen linear layers also multiply in fp8. It needs `train.basePrecision: fp8`, and a GPU\nthat supports fp8. The default is false."
                    type: boolean
                  zero:
                    description: How DeepSpeed's ZeRO shards the training state among the ranks, and what it offloads to host memory.
                    type: object
                    properties:
                      stage:
                        description: "The ZeRO stage, which says what the ranks shard: nothing at 0, the optimizer's state at 1, also the\ngradients at 2, and also the parameters at 3. If unset, it is the lowest stage that is estimated to fit\nwhen the run first starts."
                        type: integer
                        minimum: 0
                        maximum: 3
                      offload:
                        description: "What ZeRO moves to host memory. `optimizer` moves the optimizer's state and needs stage 1 or higher,\nand `all` also moves the parameters and needs stage 3. If unset, nothing moves unless the run would not\nfit its GPUs."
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
                    description: "Which activations the backward pass computes again to save memory (gradient checkpointing). The levels\nsave more from `none` through `exceptAttention` and `all` to `offload`, which also moves the blocks'\ninputs to host memory. `auto` keeps as much as a trial step finds room for, block by block. The default is\n`auto`."
                    type: string
                    enum:
                    - auto
                    - none
                    - exceptAttention
                    - all
                    - offload
                  compile:
                    description: "Whether the denoiser's blocks and the VAE go through `torch.compile`. `auto` compiles on a GPU unless\nthat proves slower, and compiles the VAE only if a pod has enough clips to repay the time. The default is\n`auto`."
                    type: string
                    enum:
                    - auto
                    - always
                    - never
                  timesteps:
                    description: How training draws its noise levels.
                    type: object
                    properties:
                      distribution:
                        description: "The distribution from which training draws its noise levels, before the shift. `stretchedLogitNormal`\nis LTX's, and reaches low levels at any shift. If unset, the model family's distribution is used."
                        type: string
                        enum:
                        - uniform
                        - logitNormal
                        - stretchedLogitNormal
                      shift:
                        description: "The factor by which training's noise levels are shifted. A shift above 1 favours noisier levels. If\nunset, each bucket gets the model family's usual shift."
                        type: number
                        minimum: 0.01
                        maximum: 100
                      min:
                        description: "The lowest noise level that is trained, after the shift, where 0 is clean and 1 is pure noise. If\nunset, it is 0."
                        type: number
                        minimum: 0
                        maximum: 1
                      max:
                        description: "The highest noise level that is trained, after the shift, where 0 is clean and 1 is pure noise. If\nunset, it is 1."
                        type: number
                        minimum: 0
                        maximum: 1
                    x-kubernetes-validations:
                    - rule: self.?min.orValue(0.0) < self.?max.orValue(1.0)
                      message: min must be below max
                  offsetNoise:
                    description: "The standard deviation of a random offset that is added to an example's noise, one for each latent\nchannel. The default is 0."
                    type: number
                    minimum: 0
                    maximum: 1
                  captionDropout:
                    description: "The share of examples, from 0 to 1, that are trained with the empty prompt in place of their caption.\nThe default is 0."
                    type: number
                    minimum: 0
                    maximum: 1
                  maskFloor:
                    description: "The least weight, from 0 to 1, that a loss mask gives any part of the picture. At 0, the black parts of\na mask are not trained at all. The default is 0."
                    type: number
                    minimum: 0
                    maximum: 1
                  seed:
                    description: "The seed of the LoRA's first values, the order of the clips, the timesteps and the noise. The default\nis 0."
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
                description: The nodes and GPUs that the run gets, and the time limits of its pods.
                type: object
                properties:
                  pool:
                    description: "The name of the pool of nodes to run on, from the operator's Helm values. If unset, the run gets their\n`defaultPool`."
                    type: string
                    minLength: 1
                    maxLength: 256
                  nodes:
                    description: The number of pods that train together. The default is 1.
                    type: integer
                    minimum: 1
                    maximum: 999
                  minNodes:
                    description: "The fewest nodes on which the run trains if the cluster cannot give it `compute.nodes`. The run asks\nfor all its nodes again when it restarts. If unset, it waits for all of them."
                    type: integer
                    minimum: 1
                    maximum: 999
                  gpusPerNode:
                    description: "The number of GPUs in each training pod. With 0, each pod trains with one rank on the CPU. If unset, a\npod takes all the GPUs of a node."
                    type: integer
                    minimum: 0
                    maximum: 64
                  contextParallel:
                    description: "The number of ranks that share each example by splitting its tokens. If unset, it is the lowest number\nwith which no GPU idles and the largest bucket is estimated to fit, within one node where possible."
                    type: integer
                    minimum: 1
                    maximum: 1024
                  analysisPods:
                    description: The most CPU pods that run at once to find shots and measure the footage. The default is 16.
                    type: integer
                    minimum: 1
                    maximum: 999
                  samplePods:
                    description: "The most pods that run at once to render and score validation samples. Each takes one GPU. The default\nis 1."
                    type: integer
                    minimum: 1
                    maximum: 999
                  gpuType:
                    description: "The GPU that estimates of memory and time assume. It selects no nodes, which `compute.pool` does. If\nunset, it is the pool's `gpuType`, or else `H100`."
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
                    description: The container image of the trainer. If unset, the run gets the image of its pool or of the operator.
                    type: string
                    pattern: ^\S+$
                    maxLength: 512
                  serviceAccountName:
                    description: "The service account of the run's pods, for a store that trusts its identity. If unset, the pods get the\npool's service account, or else the namespace's default."
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                  queue:
                    description: "The Kueue LocalQueue in which the run waits for GPUs. If unset, the run uses its pool's queue, if the\npool has one."
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                  queuePriority:
                    description: The Kueue WorkloadPriorityClass with which the run waits in its queue. If unset, the run names none.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 63
                  priorityClassName:
                    description: The PriorityClass of the run's pods that take GPUs. If unset, the run names none.
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                  startupTimeoutSeconds:
                    description: "How long a pod that has a node may take to start, in seconds. The pod then gets as long again to meet\nits peers. The default is 1800."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  stallTimeoutSeconds:
                    description: "How long a stage may show no sign of life, in seconds, before it is stopped as hung. The default is\n1800."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  graceSeconds:
                    description: "How long a training pod gets after SIGTERM to finish its step and upload a checkpoint, in seconds. The\ndefault is 300."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  diskCacheGigabytes:
                    description: How much of the latent cache each training pod may keep on its own disk, in GB. The default is 20.
                    type: number
                    minimum: 0
                    maximum: 1000000.0
              storage:
                description: Where the run keeps its output and its cache, and how it reaches the store.
                type: object
                required:
                - output
                properties:
                  output:
                    description: "The `s3://` prefix or folder that gets the run's checkpoints, exports, samples and logs. Each run needs\nits own."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  cache:
                    description: "The `s3://` prefix or folder of the cache of encoded clips and captions, which runs share. If unset, it\nis the pool's cache, or else `vft-cache/` in the output's bucket or beside the output's folder."
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3://[^/]|/)')
                      message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                  endpoint:
                    description: The URL of an S3-compatible store. If unset, the run uses its pool's endpoint, or else AWS.
                    type: string
                    pattern: ^https?://[^@\s]+$
                    maxLength: 1024
                  region:
                    description: "The region of the S3 store. If unset, the region comes from the pool, or else from the AWS settings in\nthe environment."
                    type: string
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9]*$
                    maxLength: 63
                  addressingStyle:
                    description: "Whether S3 requests name the bucket in the path, or in the host name (`virtual`). If unset here and in\nthe pool, it is `virtual` for AWS and `path` for a store with an `endpoint`."
                    type: string
                    enum:
                    - path
                    - virtual
                  secretName:
                    description: "The name of a Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY` for the store. If unset, the\npods use the pool's Secret, or else their own identity."
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
              checkpoints:
                description: "When the run saves its state, and which checkpoints it keeps. The run also saves on SIGTERM and at its\nend."
                type: object
                properties:
                  everySteps:
                    description: "Save a checkpoint at each multiple of this many steps. If unset, no checkpoints are scheduled by\nstep."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyEpochs:
                    description: Save a checkpoint after every this many epochs. If unset, no checkpoints are scheduled by epoch.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyMinutes:
                    description: Save a checkpoint when this many minutes have passed since the last checkpoint. The default is 30.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  keepLast:
                    description: How many of the newest checkpoints are kept. The default is 3.
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  keepEvery:
                    description: "Save a checkpoint at each multiple of this many steps, and keep it even if this setting changes.\n`vft delete --step` deletes such a checkpoint. If unset, none is kept in this way."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  keepBest:
                    description: "How many checkpoints with the lowest held-out loss are also kept, with their exports. If clips are held\nout, the best step's export is kept in any case. The default is 0."
                    type: integer
                    minimum: 0
                    maximum: 99999999
                x-kubernetes-validations:
                - rule: '!has(self.everySteps) || !has(self.everyEpochs)'
                  message: set at most one of everySteps and everyEpochs
              exports:
                description: "Which exports the run keeps. An export is the trained weights of one step, ready for diffusers to\nload."
                type: object
                properties:
                  keepLast:
                    description: "How many of the newest exports are kept. An export is written with each scheduled checkpoint. If unset,\nthe newest five are kept, and so are evenly spaced LoRAs that have samples, up to 20 in all."
                    type: integer
                    minimum: 1
                    maximum: 99999999
              validation:
                description: How the run measures its learning, with a held-out loss and with rendered samples.
                type: object
                properties:
                  everySteps:
                    description: "Measure the held-out loss and render the prompts at each multiple of this many steps. Even if this\nfield is unset, both are done at step 0 and at the end, and the loss is measured at each scheduled\ncheckpoint."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  everyEpochs:
                    description: "Measure the held-out loss and render the prompts after every this many epochs. If unset, no validations\nare scheduled by epoch."
                    type: integer
                    minimum: 1
                    maximum: 99999999
                  holdoutClips:
                    description: "The number of clips that are kept out of training, to measure the held-out (validation) loss. It is\napproximate, since short videos are held out whole. With 0, the loss is measured on four training clips of\neach set. The default is 0."
                    type: integer
                    minimum: 0
                    maximum: 99999999
                  prompts:
                    description: "The prompts that are rendered with the run's exports at each validation. If unset, the run renders no\nsamples."
                    type: array
                    minItems: 1
                    maxItems: 16
                    items:
                      type: object
                      required:
                      - text
                      properties:
                        text:
                          description: The text to render. `data.triggerWord` replaces `[trigger]` in the text, and is not added otherwise.
                          type: string
                          minLength: 1
                          maxLength: 4096
                        image:
                          description: "The `s3://` URL or path of the sample's first frame, or of the one picture to edit. Leave it unset for\na task that starts from no picture."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        lastImage:
                          description: "The `s3://` URL or path of the sample's last frame, for the task `firstLastFrameToVideo`. Leave it\nunset for a task that takes no last frame."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        video:
                          description: "The `s3://` URL or path of the video that `videoExtension` continues, or that `videoInpainting` paints\nin. Leave it unset for other tasks."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        controlVideo:
                          description: "The `s3://` URL or path of the control video for `controlToVideo`, or of the reference video for\n`videoToVideo`. Leave it unset for other tasks."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        controlMask:
                          description: "The `s3://` URL or path of a mask, as a picture or a video, that is white where the given video is\ngenerated anew. If unset, the sample has no mask."
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches('^(s3://[^/]|/)')
                            message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                        references:
                          description: "The `s3://` URLs or paths of reference pictures, for `imageEdit` or `controlToVideo`. Leave it unset\nfor other tasks."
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
                          description: "The seed of this prompt's noise, which is the same at every validation. If unset, the prompt is\nrendered with each of `validation.rendering.seeds`."
                          type: integer
                          minimum: 0
                          maximum: 4294967295
                        frames:
                          description: The sample's length, in frames. If unset, the sample has the length of the run's first bucket.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        height:
                          description: The sample's height, in pixels. If unset, the sample has the height of the run's first bucket.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        width:
                          description: The sample's width, in pixels. If unset, the sample has the width of the run's first bucket.
                          type: integer
                          minimum: 1
                          maximum: 99999999
                        strength:
                          description: "The factor by which the trained LoRA is multiplied for this prompt, where 1 is as trained. If unset,\nthe prompt is rendered at each of `validation.rendering.strengths`."
                          type: number
                          minimum: -10
                          maximum: 10
                  rendering:
                    description: The seeds, the LoRA strengths and the pipeline settings with which the prompts are rendered.
                    type: object
                    properties:
                      seeds:
                        description: "The seeds with which each prompt is rendered, unless the prompt has its own `seed`. If unset, the one\nseed is 0."
                        type: array
                        minItems: 1
                        maxItems: 16
                        items:
                          type: integer
                          minimum: 0
                          maximum: 4294967295
                      strengths:
                        description: "The LoRA strengths at which each prompt is rendered, unless the prompt has its own `strength`. If\nunset, the one strength is 1."
                        type: array
                        minItems: 1
                        maxItems: 8
                        items:
                          type: number
                          minimum: -10
                          maximum: 10
                      steps:
                        description: The number of denoising steps for each sample. If unset, the model's usual number is used.
                        type: integer
                        minimum: 1
                        maximum: 1000
                      guidanceScale:
                        description: "The scale of classifier-free guidance for the samples, where 1 turns guidance off. If unset, the\nmodel's usual scale is used."
                        type: number
                        minimum: 1
                        maximum: 100
                      negativePrompt:
                        description: The text that guidance steers the samples away from. If unset, the pipeline's own default applies.
                        type: string
                        maxLength: 4096
                      adapters:
                        description: "Other LoRAs that are applied only while rendering, such as a speed LoRA. The base model's samples get\nthem too. If unset, none is applied."
                        type: array
                        minItems: 1
                        maxItems: 8
                        items:
                          type: object
                          required:
                          - source
                          properties:
                            source:
                              description: "The location of the LoRA to render with: a safetensors file, a folder that has one, or another run's\nexport."
                              type: string
                              minLength: 1
                              maxLength: 1024
                              x-kubernetes-validations:
                              - rule: self.matches('^(s3://[^/]|/)')
                                message: must be an s3:// URL, or an absolute path on a volume that the pods mount
                            strength:
                              description: "The factor by which this LoRA is multiplied while rendering. A prompt's own `strength` does not affect\nit. The default is 1."
                              type: number
                              minimum: -10
                              maximum: 10
                            expert:
                              description: "The one expert of Wan 2.2 A14B to which this LoRA is applied. If unset, `source` must have a LoRA for\neach expert."
                              type: string
                              enum:
                              - highNoise
                              - lowNoise
                      shift:
                        description: "Spaces the samples' noise levels evenly and then shifts them by this factor, as ComfyUI's `simple`\nschedule does. If unset, the model's usual noise levels are used."
                        type: number
                        minimum: 0.1
                        maximum: 100
                      sigmas:
                        description: "The noise level at which each denoising step starts, from 1 down, in place of `steps` and `shift`. If\nunset, those two fields decide the levels."
                        type: array
                        minItems: 1
                        maxItems: 100
                        items:
                          type: number
                          minimum: 0
                          maximum: 1
                      sampler:
                        description: "The sampler that takes a sample from one noise level to the next. If unset, it is `euler` when `sigmas`\nis set, and otherwise the model's own."
                        type: string
                        enum:
                        - euler
                        - unipc
                        - lcm
                  scoring:
                    description: "Turns on the scores that need a model: likeness to the footage, copies of it, and how well a sample\nfollows its prompt. If unset, samples get only the scores that need no model."
                    type: object
                    properties:
                      featureModel:
                        description: "The image model whose features measure likeness and find copies: a Hugging Face Hub id, an `s3://`\nprefix, a folder, or `none`. If unset, `facebook/dinov2-small` is used, provided that the Hub can be\nreached."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      promptModel:
                        description: "The model that judges how well a sample follows its prompt: a SigLIP, a CLIP, a video-language model,\nor `none`. If unset, `google/siglip-base-patch16-224` is used, provided that the Hub can be reached."
                        type: string
                        minLength: 1
                        maxLength: 1024
                      classWord:
                        description: "The words that the prompt model reads in place of the trigger word, such as \"a woman\". If unset, the\ntrigger word is left out of the prompt."
                        type: string
                        minLength: 1
                        maxLength: 256
                      maxWindows:
                        description: "The most training windows with which samples are compared to find copies. The windows are spread over\nthe sets. The default is 2000."
                        type: integer
                        minimum: 1
                        maximum: 20000
                  earlyStopping:
                    description: "Ends the run when the held-out loss has stopped falling. Each validation is then saved, and `vft fetch`\ngives the best step. If unset, the run takes all its steps."
                    type: object
                    properties:
                      patience:
                        description: "The run ends when this many validations in a row have not lowered the held-out loss. The default is\n3."
                        type: integer
                        minimum: 1
                        maximum: 99999999
                      minDelta:
                        description: "The amount by which the held-out loss must fall for a validation to count as an improvement. The\ndefault is 0."
                        type: number
                        minimum: 0
                x-kubernetes-validations:
                - rule: '!has(self.everySteps) || !has(self.everyEpochs)'
                  message: set at most one of everySteps and everyEpochs
                - rule: '!has(self.earlyStopping) || has(self.everySteps) || has(self.everyEpochs)'
                  message: earlyStopping needs everySteps or everyEpochs
              tracking:
                description: The dashboards that get the run's metrics and samples, besides its output.
                type: object
                properties:
                  tensorboard:
                    description: Whether TensorBoard events are written to `tensorboard/` in the run's output. The default is false.
                    type: boolean
                  wandb:
                    description: Logs the run to Weights & Biases, as one run across restarts. If unset, nothing is sent there.
                    type: object
                    required:
                    - project
                    properties:
                      project:
                        description: The Weights & Biases project to which the run is logged.
                        type: string
                        pattern: ^[^/\\#?%:]+$
                        maxLength: 128
                      entity:
                        description: The Weights & Biases user or team that owns the project. If unset, the API key's default is used.
                        type: string
                        minLength: 1
                        maxLength: 256
                      baseUrl:
                        description: The URL of your own Weights & Biases server. If unset, the public service is used.
                        type: string
                        pattern: ^https?://[^@\s]+$
                        maxLength: 1024
                      secretName:
                        description: "The name of a Secret with `WANDB_API_KEY`. Leave it unset if the run is `offline`, or has the key in\nits environment already."
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                      offline:
                        description: "Whether the Weights & Biases log is only written to `wandb/` in the run's output, for a later\n`wandb sync`. The default is false."
                        type: boolean
              deadlineSeconds:
                description: "How long the run may last from its start or its last retry, in seconds. It then saves a checkpoint and\nfails. If unset, the run has no deadline."
                type: integer
                minimum: 1
                maximum: 99999999
              ttlSecondsAfterFinished:
                description: "How long after the run has succeeded or failed its resource is deleted, in seconds. The run's files\nstay. If unset, the resource stays too."
                type: integer
                minimum: 0
                maximum: 99999999
              suspend:
                description: "While this is true, the run is paused: it saves a checkpoint and frees its GPUs. The default is\nfalse."
                type: boolean
              pauseAtStep:
                description: "The step at which the run measures its held-out loss, saves, exports and frees its GPUs, until this\nfield is raised or removed. A run that is past the step pauses where it is. The learning rate keeps the\nwhole run's schedule. If unset, the run does not pause."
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
                description: The run's state in one word, such as Queued, Training or Failed.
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
                description: One sentence on what the run is doing, or why it waits or has failed.
                type: string
              conditions:
                description: "The run's conditions. Succeeded, Failed and Suspended follow the phase. Reconciling holds until the\nspec has passed its scan, Ready from then on, and Stalled once the run has failed. ChangesUnused holds if\nthe spec or the data changed after the last step of a run that has succeeded."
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
                      description: The name of the condition, such as Succeeded or Ready.
                      type: string
                    status:
                      description: Whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                    reason:
                      description: The phase that the resource was in when this status was written.
                      type: string
                    message:
                      description: An explanation of the condition. It may be empty.
                      type: string
                    lastTransitionTime:
                      description: When the condition last changed between True and False.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
              observedSpec:
                description: A hash of the spec's fields whose change restarts the run, as the operator last saw them.
                type: string
              observedRetry:
                description: "The last value of the annotation videofinetune.dev/retry that the operator has seen. It is absent if\nthe resource has no such annotation."
                type: string
              progress:
                description: "The progress of the current stage as done/total, in clips, cache entries, steps or samples. It is\nabsent until a pod reports."
                type: string
              done:
                description: How many clips, cache entries, steps or samples the current stage has done.
                type: integer
              total:
                description: How many clips, cache entries, steps or samples the current stage has in all.
                type: integer
              step:
                description: The number of optimizer steps that the run has taken. It is absent before the first step.
                type: integer
              savedStep:
                description: The step of the run's newest checkpoint. It is absent before the first checkpoint.
                type: integer
              loss:
                description: The training loss, as a mean of the last 50 steps. It is absent before the first step.
                type: number
              heldOutLoss:
                description: "The last held-out (validation) loss, which is measured with fixed noise and timesteps. It is absent\nbefore the first validation."
                type: number
              heldOut:
                description: "The last held-out loss as text. It is marked (train) if it was measured on training clips, because none\nare held out."
                type: string
              standing:
                description: "The result by which a sweep ranks the run. It is absent until the run has paused or ended with a loss\non held-out clips."
                type: object
                required:
                - step
                - loss
                - measure
                properties:
                  step:
                    description: The step at which the run has paused or ended, or its best step if it stopped early.
                    type: integer
                  loss:
                    description: The exact loss on held-out clips at the step by which the run is ranked.
                    type: number
                  measure:
                    description: "A digest of what the loss was measured on. Two losses can be compared only if their digests are\nequal."
                    type: string
                  isRejected:
                    description: Whether the verdict on the run's samples rejects the step by which the run is ranked.
                    type: boolean
              recommendedStep:
                description: The step to ship, by the scores of the samples so far. It is absent if no step is recommended.
                type: integer
              recommendedStrength:
                description: The LoRA strength at which to use the recommended step. It is absent if no step is recommended.
                type: number
              verdict:
                description: Why recommendedStep is recommended, or why no step is. It is absent until samples have been scored.
                type: string
              timeLeft:
                description: "The time until the current stage ends at its recent pace, as text. It is absent while the pace is\nunknown."
                type: string
              secondsLeft:
                description: "The time until the current stage ends at its recent pace, in seconds. It is absent while the pace is\nunknown."
                type: integer
              network:
                description: "The all-reduce bandwidth and the transport that the training pods measured when they started, as text.\nIt is absent for a run on one node."
                type: string
              gigabytesPerSecond:
                description: "The all-reduce bandwidth that the training pods measured when they started, in GB/s. It is absent for a\nrun on one node."
                type: number
              goodput:
                description: "The share of the training pods' GPU time that went into steps that were kept, and where the rest went,\nas text."
                type: string
              trainingShare:
                description: The share of the training pods' GPU time that went into steps that were kept, from 0 to 1.
                type: number
              gpuSeconds:
                description: How long the pods of each stage have held GPUs, in seconds, summed over all GPUs and attempts.
                type: object
                properties:
                  caption:
                    description: The GPU-seconds that the run has used to write captions.
                    type: integer
                  encode:
                    description: The GPU-seconds that the run has used to fill the cache.
                    type: integer
                  train:
                    description: The GPU-seconds that the run has used to train.
                    type: integer
                  sample:
                    description: The GPU-seconds that the run has used to render and score samples.
                    type: integer
              gpuHours:
                description: "The GPU-hours that all stages and attempts of the run have used. It is absent until a pod has held a\nGPU."
                type: number
              cost:
                description: What the run's GPU-hours have cost, at its pool's price. It is absent if the pool has no price.
                type: number
              currency:
                description: The currency of the run's cost. It is absent if the pool has no price.
                type: string
              straggler:
                description: "Names a rank that is steadily slower than its peers, and its node. It is absent if there is no such\nrank."
                type: string
              nodes:
                description: "The number of nodes on which the run trains. It is present only while that is less than\ncompute.nodes."
                type: integer
              warning:
                description: A problem that does not stop the run, but should be looked at. It is absent if there is none.
                type: string
              startedAt:
                description: When the run started or was last retried. deadlineSeconds counts from this time.
                type: string
                format: date-time
              finishedAt:
                description: "When the run succeeded or failed. ttlSecondsAfterFinished counts from this time. It is absent until the\nrun has ended."
                type: string
                format: date-time
              export:
                description: The location of the run's final weights. It is absent until the run has succeeded.
                type: string
              storage:
                description: "The address of the run's store, for commands that read its files. It is absent unless the pool has\nstorage defaults."
                type: object
                properties:
                  endpoint:
                    description: The URL of the S3 store. It is absent for AWS.
                    type: string
                  region:
                    description: The region of the S3 store. It is absent if neither the spec nor the pool names one.
                    type: string
                  addressingStyle:
                    description: "Whether S3 requests name the bucket in the path or in the host name. It is absent if neither the spec\nnor the pool says."
                    type: string
                    enum:
                    - path
                    - virtual
              stage:
                description: "The stage that the run should be in. It is absent while the run is suspended, and after it has\nended."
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
                description: The number of the run's current Job, which is named <name>-<stage>-<attempt>.
                type: integer
              failures:
                description: The number of attempts in a row that have failed without saving anything new.
                type: integer
              rescans:
                description: How many times in a row the run has gone back to its scan without saving a new checkpoint.
                type: integer
              lastFailure:
                description: Why the current stage was last restarted. It is absent if the stage has not been restarted.
                type: string
              restartsInPlace:
                description: How many times the ranks of the last training attempt were restarted within their pods.
                type: integer
              suspectNodes:
                description: The nodes that were blamed for a failure of this run. Later attempts prefer other nodes.
                type: array
                items:
                  type: string
              avoidedNodes:
                description: "The suspect nodes that this run's GPU pods must stay off, unless the pods find no other nodes in\ntime."
                type: array
                items:
                  type: string
              excludedNodes:
                description: The nodes that no run may use at present, because they were found to be bad.
                type: array
                items:
                  type: string
              gangSizes:
                description: The numbers of nodes below compute.nodes on which the run can train.
                type: array
                items:
                  type: integer
              growAfter:
                description: "The time after which a run on too few nodes asks for all its nodes again when it restarts. It is absent\nunless the run has shrunk."
                type: string
                format: date-time
              failedPlacements:
                description: "How many times in a row the training pods gave up their nodes, because only some of the pods got\none."
                type: integer
              queueTimeoutAt:
                description: "When the queue last took the GPUs back from pods that did not start, which counts as a failure. It is\nabsent if that has not happened."
                type: string
                format: date-time
              heldOutput:
                description: "The run's hold on its output, which keeps other runs from taking it. It is present from the first scan\nthat passes until the run ends."
                type: object
                required:
                - digest
                - since
                properties:
                  digest:
                    description: A hash of the output's location and its store's endpoint.
                    type: string
                  since:
                    description: When the run began to hold the output.
                    type: string
                    format: date-time
                  isUnproven:
                    description: "Whether the run has yet to prove that it can write to the output. A scan proves nothing if it ran the\nrun's own compute.image, or may have gone to another store."
                    type: boolean
              countedUntil:
                description: The time up to which gpuSeconds has been counted. It is absent until a pod has held a GPU.
                type: string
                format: date-time
              isUnannounced:
                description: Whether the webhook has yet to be told that the run has ended.
                type: boolean
              notBefore:
                description: "The time before which the next attempt does not start. It is absent unless the run has backed off after\na failure."
                type: string
                format: date-time
              trainerImage:
                description: "The trainer image of the run's first complete scan, with its digest. The run keeps this image when the\noperator is upgraded."
                type: string
              pool:
                description: The name of the pool in which the run was last placed.
                type: string
              plan:
                description: The work that the run's last scan found left to do. It is absent until the spec has passed a scan.
                type: object
                properties:
                  complete:
                    description: Whether the run has nothing left to do.
                    type: boolean
                  trained:
                    description: Whether training is over, so that only samples are left to render.
                    type: boolean
                  pausedAt:
                    description: "The step at which the run rests because of pauseAtStep, as the scan or the training pods report it. It\nis absent if the run has not paused."
                    type: integer
                  analyzePods:
                    description: The number of pods that must analyze footage. The run is scanned again after them.
                    type: integer
                  captionPods:
                    description: The number of pods that must write captions. The run is scanned again after them.
                    type: integer
                  caption:
                    description: The memory and disk that each captioning pod needs.
                    type: object
                    properties:
                      memoryBytes:
                        description: The least host memory that one pod of the stage needs, in bytes.
                        type: integer
                      scratchBytes:
                        description: The least scratch disk that one pod of the stage needs, in bytes.
                        type: integer
                  encodePods:
                    description: The number of pods that must fill the cache. It is 0 if the cache lacks nothing.
                    type: integer
                  encode:
                    description: The memory and disk that each encoding pod needs.
                    type: object
                    properties:
                      memoryBytes:
                        description: The least host memory that one pod of the stage needs, in bytes.
                        type: integer
                      scratchBytes:
                        description: The least scratch disk that one pod of the stage needs, in bytes.
                        type: integer
                  train:
                    description: The memory and disk that each training pod needs.
                    type: object
                    properties:
                      memoryBytes:
                        description: The least host memory that one pod of the stage needs, in bytes.
                        type: integer
                      scratchBytes:
                        description: The least scratch disk that one pod of the stage needs, in bytes.
                        type: integer
                  sample:
                    description: The memory and disk that each sampling pod needs. It is absent if the run has no prompts.
                    type: object
                    properties:
                      memoryBytes:
                        description: The least host memory that one pod of the stage needs, in bytes.
                        type: integer
                      scratchBytes:
                        description: The least scratch disk that one pod of the stage needs, in bytes.
                        type: integer
                  samplePods:
                    description: The number of pods that render the samples that are left after training.
                    type: integer
                  warning:
                    description: "A warning that the model may not fit the GPUs, which holds until the first step. It is absent if the\nmodel is estimated to fit."
                    type: string
                  storeWarning:
                    description: "A warning that the store lacks a feature on which the run relies. It is absent if the store lacks\nnone."
                    type: string
                  inputWarning:
                    description: "A warning that the spec or the dataset may not say what was meant. It is absent if the scan has no such\ndoubt."
                    type: string
                  isStoreRedirected:
                    description: Whether the pod's environment may have led the scan to another store than the spec names.
                    type: boolean
                  unusedChanges:
                    description: "A warning that the spec or the dataset changed after the last step, too late to reach the weights. It\nis absent if neither did."
                    type: string
                  smallerGangs:
                    description: The numbers of nodes, down to compute.minNodes, on which the run fits and keeps all ranks busy.
                    type: array
                    items:
                      type: integer
                  trainsOnAnySize:
                    description: "Whether the training pods can choose their own parallel layout, without another scan, on any number of\nnodes from the least of smallerGangs."
                    type: boolean
                  storedGpuHours:
                    description: The GPU-hours of training that the run's output recorded when it was scanned.
                    type: number
              previews:
                description: The state of the preview Jobs, which render validation samples while the run trains.
                type: object
                properties:
                  due:
                    description: The newest training step that is ready for samples. It is absent until there is one.
                    type: integer
                  taken:
                    description: "The training step that was ready for samples when the last preview Job started. It is absent before the\nfirst Job."
                    type: integer
                  jobs:
                    description: The number of preview Jobs so far. The last one is named <name>-preview-<jobs>.
                    type: integer
                  active:
                    description: Whether the last preview Job should be running.
                    type: boolean
                  note:
                    description: What the preview Jobs are doing, or why they wait. It is absent if there is nothing to say.
                    type: string
            default:
              observedGeneration: 0
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$')
          message: metadata.name must be at most 48 lower-case letters, digits and hyphens, and start with a letter
