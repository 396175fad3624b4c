import ai.djl.Model;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.translate.NoopTranslator;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** Classifies a picture of 224 by 224 RGB bytes: Infer MODEL PICTURE [RED_MEAN]. It knows nothing of layerdiff. */
public class Infer {
  public static void main(String[] words) throws Exception {
    float[] mean = {words.length > 2 ? Float.parseFloat(words[2]) : 0.485f, 0.456f, 0.406f};
    float[] deviation = {0.229f, 0.224f, 0.225f};
    try (Model model = Model.newInstance("classifier")) {
      model.load(Path.of(words[0]));
      var arrays = model.getNDManager();
      ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(Path.of(words[1])));
      NDArray pixels = arrays.create(bytes, new Shape(224, 224, 3), DataType.UINT8);
      NDArray image = pixels.div(255f).sub(arrays.create(mean)).div(arrays.create(deviation));
      try (Predictor<NDList, NDList> predictor = model.newPredictor(new NoopTranslator())) {
        NDArray logits = predictor.predict(new NDList(image.transpose(2, 0, 1).expandDims(0))).head();
        System.out.println(Arrays.toString(logits.toFloatArray()));
      }
    }
  }
}
