# With the paper's normalisation of H&E. It lowers F1 on val, so `nuclei-transfer` leaves it out.
base: nuclei-transfer
name: nuclei-transfer-normalised

normalise:
  mixture:
    stage: {mpp: 0.5}
    schedule: {steps: 200, batch: 8, learning_rate: 0.005, weight_decay: 0}
  repair:
    stage: {mpp: 0.5}
    schedule: {steps: 400, batch: 4, learning_rate: 0.0005, weight_decay: 0, decay: second-half}
