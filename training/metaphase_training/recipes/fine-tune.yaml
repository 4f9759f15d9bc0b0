# What `metaphase train --from BUNDLE` does, sized for two cores. The bundle gives the networks and thresholds.
task: fine-tune
name: fine-tuned
split: {val: 0.25}

propose: {steps: 600, batch: 4, learning_rate: 0.0002}
verify: {steps: 100, batch: 48, learning_rate: 0.00005}
halfway_figures: 50

nuclei: {steps: 1000, batch: 12, learning_rate: 0.001}
halfway_nuclei: 1000
# The class weights that the shipped UNets' thresholds were chosen for.
labels: {max_radius_um: 5, class_weights: [1, 3, 1, 5]}
fluorescence_labels: {max_radius_um: 5, class_weights: [2.5, 3, 1, 5]}

normalise: {steps: 400, batch: 16, learning_rate: 0.0003, weight_decay: 0}
