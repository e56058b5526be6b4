# A CNN on your own images: --data.path FOLDER, with a subfolder for each class.
# Add --data.augmentation.flip true unless left and right tell your classes apart.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:  # or any of torchvision's: see docs/classifiers.md
      class_path: lstmlab.networks.cnn.CNN
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.002
      weight_decay: 0.05
data:
  class_path: lstmlab.data.image_folder.ImageFolder
  init_args:
    size: 48
    augmentation: {shift: 3, turn: 10, zoom: 0.1}
    batch_size: 32
trainer:
  max_epochs: 20
