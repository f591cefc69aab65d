import dbench


@dbench.register_model("my_idea")
class MyIdea(dbench.Model):
    """An autoencoder that keeps its codes small. Its run's id covers every byte of this file."""

    def __init__(self, context, *, strength: float = 1.0):
        super().__init__(context)
        self.strength = strength
        self.encoder = context.networks.encoder(context.latent_size)
        self.decoder = context.networks.decoder(context.latent_size)

    def encode(self, images):
        return self.encoder(images)

    def decode(self, codes):
        return self.decoder(codes).sigmoid()

    def loss(self, batch, step):
        codes = self.encode(batch)
        reconstruction = dbench.cross_entropy(self.decoder(codes), batch)
        return dbench.Losses(reconstruction + self.strength * codes.square().mean(), error=reconstruction)
