package shop;

import java.net.URI;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;

/** A Spring service. Given a URL and two queues, it declares the first and sends to it, and prints an object from the second. */
public class Shop {
    /** Its field must not be taken for the message's type. */
    public record Placed(String type) {}

    public record Paid(int cents) {}

    public static void main(String[] arguments) {
        var connections = new CachingConnectionFactory(URI.create(arguments[0]));
        connections.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.SIMPLE);
        new RabbitAdmin(connections).declareQueue(QueueBuilder.durable(arguments[1]).quorum().build());
        var converter = new JacksonJsonMessageConverter("shop");
        converter.setBeanClassLoader(Shop.class.getClassLoader());
        var template = new RabbitTemplate(connections);
        template.setMessageConverter(converter);
        template.invoke(sender -> {
            sender.convertAndSend(arguments[1], new Placed("express"));
            sender.convertAndSend(arguments[1], new Paid(1299));
            sender.waitForConfirmsOrDie(60_000);
            return null;
        });
        System.out.println(template.receiveAndConvert(arguments[2]));
        connections.destroy();
    }
}
