import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(1)
inputs = torch.randn(4096, 64)
data = TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(30):
    for batch, wanted in DataLoader(data, batch_size=64, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(batch), wanted)
        loss.backward()
        optimizer.step()
    with open("progress", "a") as log:
        print(epoch, loss.item(), file=log)
with open("result", "w") as result:
    print([weights.tolist() for weights in model.parameters()], file=result)
